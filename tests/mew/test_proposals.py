import concurrent.futures
import pickle

import pytest

import mcpkit
from mcpkit.mew import (
    Envelope,
    MEWParticipant,
    ProposalClosed,
    ProposalRejected,
    Refused,
    proposals,
)
from tests.mew.support import ADD, HOLD, LISTING, Inbox, Puppet, offer_arithmetic, text_of, welcome
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
def approver(calc, join):
    admin = join("admin")
    admin.proposals, admin.heard = admin.on_proposal(Inbox()), admin.on_message(Inbox())
    return admin


@pytest.fixture
def proposer(approver, join):
    return join("proposer")


def test_proposer_gets_the_result_of_the_fulfilment(approver, proposer):
    pending = proposer.submit("calc", "tools/call", ADD)
    proposal = approver.proposals.next()
    assert (proposal.sender, proposal.to) == ("proposer", ["calc"])
    assert proposal.payload == {"method": "tools/call", "params": ADD}
    assert text_of(approver.fulfill(proposal)) == text_of(pending.result()) == "8"
    assert not proposer._pending._fulfilments


def test_target_may_fulfil_from_its_handler(calc, join):
    calc.on_proposal(calc.fulfill)
    assert text_of(join("proposer").request("calc", "tools/call", ADD)) == "8"


def test_rejection_raises_with_its_reason(calc, approver, proposer):
    approver.on_proposal(lambda proposal: approver.reject(proposal, "too risky"))
    with pytest.raises(ProposalRejected, match=r'"admin" rejected.*too risky') as caught:
        proposer.request("calc", "tools/call", ADD, timeout=None)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.by, copy.reason, copy.outcome_unknown) == ("admin", "too risky", False)
    with pytest.raises(ProposalClosed):
        approver.fulfill(approver.proposals.next())
    assert calc.sums == []


@pytest.mark.parametrize("ending", ["cancel", "timeout", "disconnect"])
def test_proposal_given_up_is_withdrawn_and_cannot_be_fulfilled(calc, approver, proposer, ending):
    deadlines, make = [], proposer._deadline
    proposer._deadline = lambda timeout: deadlines.append(make(timeout)) or deadlines[-1]
    pending = proposer.submit("calc", "tools/call", ADD, timeout=1 if ending == "timeout" else None)
    with deadlines[0].paused():
        proposal = approver.proposals.next()
    if ending == "timeout":
        assert "as a proposal" in str(pending.exception(PATIENCE))
    else:
        pending.cancel() if ending == "cancel" else proposer.disconnect()
    withdrawal = approver.heard.next("mcp/withdraw")
    assert withdrawal.correlation_id == proposal.id
    assert withdrawal.payload["reason"] == (
        "timeout" if ending == "timeout" else "no_longer_needed"
    )
    with pytest.raises(ProposalClosed, match="withdrawn"):
        approver.fulfill(proposal)
    assert calc.sums == []


def test_only_the_proposer_can_withdraw(approver, proposer, raw):
    pending = proposer.submit("calc", "tools/call", ADD)
    proposal = approver.proposals.next()
    raw("alice").send(kind="mcp/withdraw", correlation_id=[proposal.id], payload={})
    approver.heard.next("mcp/withdraw")
    approver.fulfill(proposal)
    assert text_of(pending.result()) == "8"


def test_racing_approvers_fulfil_once(calc, approver, join, proposer):
    rivals = [approver, approver, join("alice"), calc]
    for round in range(20):
        seen = [rival.on_proposal(Inbox()) for rival in rivals]
        pending = proposer.submit("calc", "tools/call", ADD)
        given = [inbox.next() for inbox in seen]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            tries = [
                pool.submit(*pair) for pair in zip([r.fulfill for r in rivals], given, strict=True)
            ]
        assert sum(isinstance(one.exception(), ProposalClosed) for one in tries) == 3
        assert text_of(pending.result()) == "8"
        assert len(calc.sums) == round + 1


def test_target_runs_one_fulfilment_where_the_gateway_relays_two():
    with Puppet() as puppet:
        puppet.welcome = welcome("calc", [{"kind": "mcp/*"}])
        with MEWParticipant(gateway=puppet.url, space="demo", token="t") as calc:
            offer_arithmetic(calc)
            puppet.next()
            call = {"to": ["calc"], "payload": {"method": "tools/call", "params": ADD}}
            puppet.say({"id": "p", "from": "proposer", "kind": "mcp/proposal", **call})
            for name in ("first", "second"):
                fulfilment = {"id": name, "from": name, "correlation_id": ["p"], **call}
                puppet.say({"kind": "mcp/request", **fulfilment})
            answers = {one["to"][0]: one["payload"] for one in (puppet.next(), puppet.next())}
    assert text_of(answers["first"]["result"]) == "8"
    assert "was already approved" in answers["second"]["error"]["message"]
    assert calc.sums == [(5, 3)]


def test_an_approval_that_the_target_refuses_as_late_is_a_closed_proposal():
    with Puppet() as puppet, concurrent.futures.ThreadPoolExecutor() as pool:
        puppet.welcome = welcome("alice", [{"kind": "mcp/*"}])
        with MEWParticipant(gateway=puppet.url, space="demo", token="t") as alice:
            proposals = alice.on_proposal(Inbox())
            puppet.next()
            call = {"to": ["calc"], "payload": {"method": "tools/call", "params": ADD}}
            puppet.say({"id": "p", "from": "proposer", "kind": "mcp/proposal", **call})
            approval = pool.submit(alice.fulfill, proposals.next())
            answer = {"from": "calc", "to": ["alice"], "correlation_id": [puppet.next()["id"]]}
            error = {"code": -32603, "message": "approved", "data": {"proposal_closed": True}}
            puppet.say({"id": "r", "kind": "mcp/response", "payload": {"error": error}, **answer})
            assert isinstance(approval.exception(PATIENCE), ProposalClosed)


def test_rejection_after_fulfilment_does_not_hide_the_result(calc, approver, proposer, raw):
    late = raw("alice")
    pending = proposer.submit("calc", "tools/call", HOLD)
    proposal = approver.proposals.next()
    approver.send("mcp/request", proposal.payload, to="calc", correlation_id=proposal.id)
    assert calc.holding.acquire(timeout=PATIENCE)
    late.send(kind="mcp/reject", correlation_id=[proposal.id], payload={"reason": "no"})
    late.next("mcp/reject")
    calc.release.set()
    assert text_of(pending.result()) == "released"


def test_nobody_fulfils_without_the_capability(join, proposer):
    bob = join("bob")
    seen = bob.on_proposal(Inbox())
    proposer.submit("calc", "tools/call", ADD)
    with pytest.raises(Refused):
        bob.fulfill(seen.next())


def test_validation_and_completion_never_propose_a_listing(approver, proposer):
    approver.on_proposal(approver.fulfill)
    peer = proposer.peer("calc")
    assert dir(peer.tools) == []
    assert peer.call("add", {"a": 5, "b": 3}).text == "8"
    assert peer.tools.add(a=1, b=1).text == "2"
    assert [approver.proposals.next().payload["method"] for _ in range(2)] == ["tools/call"] * 2
    assert [tool.name for tool in peer.list_tools()] == ["add", "hold"]


@pytest.mark.parametrize("by_id", [True, False])
def test_grant_and_revoke_switch_between_proposal_and_request(approver, proposer, by_id):
    heard = proposer.on_message(Inbox())
    grant_id = approver.grant("proposer", [LISTING])
    heard.next("capability/grant")
    assert LISTING in proposer.participant_info.capabilities
    assert proposer.request("calc", "tools/list")["tools"]
    approver.revoke("proposer", grant_id if by_id else [LISTING])
    heard.next("capability/revoke")
    assert not proposer.can_send("mcp/request", LISTING["payload"])
    proposer.submit("calc", "tools/list")
    assert approver.proposals.next().payload == {"method": "tools/list"}


def test_grant_beyond_the_granters_own_raises(join):
    granter, bob = join("granter"), join("bob")
    with pytest.raises(Refused, match="cannot grant what you do not hold"):
        granter.grant("bob", [{"kind": "mcp/request"}])
    with pytest.raises(Refused, match='"nobody" is not in the space'):
        granter.grant("nobody", [LISTING])
    with pytest.raises(mcpkit.InvalidArguments):
        granter.grant("bob", ["chat"])
    granter.grant("bob", [LISTING])
    eventually(lambda: bob.can_send("mcp/request", {"method": "tools/list"}))


def test_tracker_forgets_the_oldest_and_then_refuses_it(monkeypatch):
    monkeypatch.setattr(proposals, "MAX_REMEMBERED", 3)
    tracker = proposals.ProposalTracker()
    made = [Envelope(id=str(n), kind="mcp/proposal") for n in range(5)]
    for proposal in made:
        tracker.note(proposal)
    assert len(tracker._records) == 3
    tracker.claim(made[2])
    with pytest.raises(ProposalClosed):
        tracker.claim(made[1])


def test_grant_that_would_allow_more_than_it_says_is_caught(join):
    admin, bob = join("admin"), join("bob")
    with pytest.raises(mcpkit.InvalidArguments, match='has "method", but only `payload`'):
        admin.grant("bob", [{"kind": "mcp/request", "method": "tools/list"}])
    with pytest.raises(mcpkit.InvalidArguments, match="no wildcard after !"):
        admin.grant("bob", [{"kind": "mcp/proposal", "payload": {"method": "!tools/*"}}])
    admin.grant("bob", [{"kind": "x/last"}])
    eventually(lambda: bob.can_send("x/last"))
    for kind in ("mcp/request", "mcp/proposal"):
        assert not bob.can_send(kind, {"method": "tools/call"})


def test_proposal_is_not_decided_by_its_id(approver):
    for decide in (approver.fulfill, approver.reject):
        with pytest.raises(mcpkit.InvalidArguments, match="whole envelope"):
            decide("some-id")
