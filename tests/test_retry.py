import threading

import pytest

from mcpkit import ConfigError, ConnectionLost, RemoteError, Retry
from mcpkit.deadline import Deadline
from mcpkit.retry import ENDLESS, Attempts
from mcpkit.retry_loops import BlockingAttempts

AT_ONCE = Retry(attempts=4, backoff=0)


def failing(*errors):
    """An action that raises each of `errors` in turn, and then succeeds."""
    left = list(errors)

    def action():
        if left:
            raise left.pop(0)
        return "done"

    return action


@pytest.mark.parametrize(("attempt", "longest"), [(1, 1), (2, 2), (3, 4), (4, 5), (5000, 5)])
def test_back_off_doubles_to_its_cap_and_half_is_jitter(attempt, longest):
    attempts, waits = Attempts(Retry(backoff=1)), set()
    for _ in range(20):
        attempts.failures = attempt - 1
        waits.add(attempts.next_delay())
    assert len(waits) > 1
    assert all(longest / 2 <= wait <= longest for wait in waits)


def test_retry_after_is_obeyed_only_within_the_deadline():
    error = ConnectionLost("Busy.")
    error.retry_after = 60
    assert Attempts(Retry(), Deadline(600)).delay_after(error) == 60
    assert Attempts(Retry(), Deadline(30)).delay_after(error) is None


def test_an_answer_is_never_retried():
    assert Attempts(Retry()).delay_after(RemoteError("No."), harmless=True) is None


def test_only_what_stayed_open_resets_the_back_off():
    for healthy_after, failures in (0, 0), (3600, 3):
        attempts = Attempts(Retry(), healthy_after=healthy_after)
        assert attempts.delay_to_reopen() and attempts.delay_to_reopen()  # it never opened
        attempts.opened()
        assert bool(attempts.delay_to_reopen()) == bool(failures)
        assert attempts.failures == failures


def test_a_blocking_request_gets_as_many_attempts_as_the_policy_says():
    errors = [ConnectionLost(str(number)) for number in range(4)]
    assert BlockingAttempts(AT_ONCE).run(failing(*errors[:3]), harmless=False) == "done"
    with pytest.raises(ConnectionLost, match="3"):
        BlockingAttempts(AT_ONCE).run(failing(*errors), harmless=False)


def test_what_may_have_run_is_repeated_only_if_harmless_and_is_never_forgotten():
    def action():
        return failing(ConnectionLost("Cut.", outcome_unknown=True), RemoteError("No."))

    with pytest.raises(ConnectionLost):
        BlockingAttempts(AT_ONCE).run(action(), harmless=False)
    with pytest.raises(RemoteError) as raised:
        BlockingAttempts(AT_ONCE).run(action(), harmless=True)
    assert raised.value.outcome_unknown


@pytest.mark.parametrize("other", [KeyError, KeyboardInterrupt])
def test_only_the_temporary_error_is_waited_out(other):
    busy = [BlockingIOError()] * 10
    assert BlockingAttempts(AT_ONCE).keep_trying(failing(*busy), BlockingIOError) == "done"
    with pytest.raises(other):
        BlockingAttempts(AT_ONCE).keep_trying(failing(*busy, other()), BlockingIOError)
    with pytest.raises(BlockingIOError):
        BlockingAttempts(AT_ONCE, Deadline(0)).keep_trying(failing(*busy), BlockingIOError)


def test_stopping_cuts_a_wait_short():
    stop = threading.Event()

    def request():
        threading.Thread(target=stop.set).start()
        raise ConnectionLost("Down.")

    attempts = BlockingAttempts(Retry(attempts=ENDLESS, backoff=3600, max_backoff=3600))
    with pytest.raises(ConnectionLost):
        attempts.run(request, harmless=True, stop=stop)


def test_only_a_bool_says_that_a_tool_may_run_twice():
    with pytest.raises(ConfigError, match="True or False"):
        Retry(idempotent="false")
