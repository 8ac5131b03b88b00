import random

import pytest

from mcpkit.mew.capabilities import CapabilitySet, covers, permits


def request(**payload):
    return {"kind": "mcp/request", "payload": payload}


@pytest.mark.parametrize(
    ("pattern", "method", "allowed"),
    [
        ("tools/*", "tools/a/b", True),
        ("*/list", "tools/list", False),
        ("!tools/call", "tools/call", False),
        ("!tools/*", "tools/call", True),
        ("tools/*", 5, False),
        (5, "anything", True),
    ],
)
def test_payload_patterns_follow_the_gateway(pattern, method, allowed):
    assert permits([request(method=pattern)], "mcp/request", {"method": method}) is allowed


@pytest.mark.parametrize(
    ("own", "other", "covered"),
    [
        ({"kind": "*"}, {"kind": "*"}, True),
        ({"kind": "mcp/*"}, {"kind": "*"}, False),
        ({"kind": "mcp/*"}, request(method="x"), True),
        ({"kind": "mcp/request"}, {"kind": "mcp/*"}, False),
        (request(method="tools/*"), {"kind": "mcp/request"}, False),
        (request(method="tools/*"), request(method="tools/call", params={"name": "a"}), True),
        (request(method="tools/*"), request(method="!tools/call"), False),
        (request(method="!tools/call"), request(method="tools/list"), True),
        (request(method="!tools/call"), request(method="tools/*"), False),
        (request(method="!tools/call"), request(method="resources/*"), True),
    ],
)
def test_only_narrower_capabilities_are_covered(own, other, covered):
    assert covers(own, other) is covered


LEAVES = ["a", "ab", "", "*", "a*", "ab*", "!a", "!ab", "!a*", "!", 1, None]
VALUES = ["a", "ab", "abc", "b", "", "a*", "!a", 0, 1, None, {}, []]


def any_pattern(chance, depth=2):
    form = chance.randrange(4) if depth else 0
    if form == 2:
        return [any_pattern(chance, depth - 1) for _ in range(chance.randrange(2))]
    if form == 3:
        keys = chance.sample("k0", chance.randrange(3))
        return {key: any_pattern(chance, depth - 1) for key in keys}
    return chance.choice(LEAVES)


def test_a_covered_capability_allows_nothing_new():
    chance = random.Random(0)
    shapes = [each for one in VALUES for each in (one, [one], {"k": one}, {"0": one})]
    for _ in range(2000):
        own, other = request(k=any_pattern(chance)), request(k=any_pattern(chance))
        for shaped in shapes if covers(own, other) else ():
            allowed = [permits([one], "mcp/request", {"k": shaped}) for one in (own, other)]
            assert allowed != [False, True], (own, other, shaped)


def test_revoking_one_grant_leaves_its_twin_and_what_was_configured():
    chat = {"kind": "chat"}
    held = CapabilitySet([chat])
    for grant_id, count in (("first", 2), ("second", 3)):
        held.replace_all([chat] * count)
        assert held.assign_grant(grant_id)
    held.revoke({"grant_id": "first"})
    assert held.patterns == [chat] * 2
    held.revoke({"capabilities": [chat]})
    assert held.patterns == [chat]
