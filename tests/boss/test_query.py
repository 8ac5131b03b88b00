import concurrent.futures
import multiprocessing
import pickle

import pytest

from mcpkit import ClientClosed, ConnectionLost, HTTPError, InvalidArguments, ProtocolError, Timeout
from mcpkit.boss import McpBoss, NoAgent, QueryTimeout
from mcpkit.boss.choice import AgentChooser, AgentCriteria
from mcpkit.concurrency.workers import Scheduler
from mcpkit.deadline import Deadline
from tests.boss.standin import KEY, Reply, agent, model
from tests.support.interrupts import ctrl_c_on_winning
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("error::mcpkit.MCPWarning")

AGENTS = [
    agent("off", "b", "k2", enabled=False),
    agent("first", "a"),
    agent("b1", "b", "k1"),
    agent("b2", "b", "k2"),
]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, "first"),
        ({"agent_id": "off"}, "off"),
        ({"model_id": "b", "llm_api_key_id": "k2"}, "b2"),
        ({"model_id": "b"}, "b1"),
        ({"llm_api_key_id": "k2"}, "b2"),
    ],
)
def test_the_best_fitting_agent_runs(boss, service, options, chosen):
    service.agents = list(AGENTS)
    response = boss.query("hi", **options)
    assert (response.type, response.text, response.agent_id) == ("success", "You said: hi", chosen)
    assert response.full_output["message"]["role"] == "model"


def test_an_agent_that_fits_by_half_is_not_used(boss, service):
    service.agents, service.models = list(AGENTS), [model("a")]
    for _ in range(2):
        assert boss.query("hi", model_id="a", llm_api_key_id="k1").agent_id == "agent-5"
    assert (service.agents[-1]["modelId"], service.agents[-1]["apiKeyId"]) == ("a", "k1")


@pytest.mark.parametrize(
    ("options", "error", "told"),
    [
        ({"model_id": "gpt5"}, NoAgent, 'no model "gpt5". Did you mean "gpt-5"'),
        ({"agent_id": "b1", "model_id": "a"}, NoAgent, "with another model or LLM key"),
        ({"agent_id": "b1", "llm_api_key_id": "k2"}, NoAgent, "with another model or LLM key"),
        ({"agent_id": ""}, InvalidArguments, "cannot be empty"),
    ],
)
def test_no_query_runs_with_another_agent_model_or_key(boss, service, options, error, told):
    service.agents = list(AGENTS)
    with pytest.raises(error, match=told):
        boss.query("hi", **options)
    assert service.seen("POST") == []


@pytest.mark.parametrize("option", ["--tools", "--servers"])
def test_an_empty_limit_in_a_script_does_not_allow_everything(cli, configured, option):
    assert "names nothing" in cli("query", "hi", option, "", status=2).stderr
    assert configured.requests == []


def test_an_unknown_agent_id_creates_nothing(boss, service):
    service.agents = list(AGENTS)
    with pytest.raises(NoAgent, match=r'no agent "frist". Did you mean "first"'):
        boss.query("hi", agent_id="frist")
    assert service.seen("POST") == []


def test_creating_can_be_forbidden(boss, service):
    with pytest.raises(NoAgent, match="ruled out"):
        boss.query("hi", dont_auto_create_agent=True)
    assert service.seen("POST") == []


@pytest.mark.parametrize(
    ("models", "asked", "made"),
    [
        ([model("x"), model("gpt-5"), model("y")], "y", "y"),
        ([model("x"), model("gpt-5")], None, "gpt-5"),
        ([model("gpt-5", enabled=False), model("x"), model("y")], None, "x"),
    ],
)
def test_a_new_agent_takes_the_best_model_and_the_key(boss, service, models, asked, made):
    service.models = models
    boss.query("hi", model_id=asked, llm_api_key_id="mine")
    assert [(a["modelId"], a["apiKeyId"]) for a in service.agents] == [(made, "mine")]


def test_queries_side_by_side_share_one_new_agent(boss, service):
    futures = [boss.submit(str(n)) for n in range(100)]
    assert [f.result().text for f in futures] == [f"You said: {n}" for n in range(100)]
    assert (len(service.agents), len(service.runs)) == (1, 100)


def test_ctrl_c_as_an_agent_is_about_to_be_created_holds_no_later_query_up(boss, service):
    chooser = AgentChooser()
    query = boss.api, AgentCriteria(None, None, None, may_create=True), Deadline(30)
    with pytest.raises(KeyboardInterrupt), ctrl_c_on_winning(chooser._creating):
        chooser.choose(*query)
    with concurrent.futures.ThreadPoolExecutor(1) as other_thread:
        chosen = other_thread.submit(chooser.choose, *query).result()
    assert [made["id"] for made in service.agents] == [chosen["id"]]


def test_limits_are_sent_as_lists_even_when_empty(boss, service):
    boss.query("hi", limit_tools="getWeather", limit_mcp_servers=())
    expected = {"customPrompt": "hi", "limitTools": ["getWeather"], "limitMcpServers": []}
    assert service.seen("POST", "/runs")[0].json == expected


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ({"type": "error", "data": "out of credit"}, "out of credit"),
        ({"type": "genkit", "data": {"finishMessage": "blocked"}}, "blocked"),
        (None, "The run failed, and gave no reason."),
    ],
)
def test_a_failed_run_is_an_error_whatever_its_output(boss, service, output, text):
    service.next("GET", "/run-1", {"run": {"outcome": "failure", "output": output}})
    response = boss.query("hi")
    assert (response.type, response.text) == ("error", text)


@pytest.mark.parametrize("how", ["query", "submit"])
def test_a_time_out_names_the_run_whose_result_can_still_be_had(boss, service, how):
    service.finishing = False
    for timeout in (0.5, 3, 30):  # a busy machine may need longer to start the run
        with pytest.raises(Timeout) as raised:
            getattr(boss, how)("hi", timeout=timeout).result()
        if raised.type is QueryTimeout:
            break
    error = pickle.loads(pickle.dumps(raised.value))
    assert f"get_result('agent-1', {error.run_id!r})" in str(error)
    assert error.outcome_unknown
    service.finishing = True
    response = boss.get_result(error.agent_id, error.run_id)
    assert (response.text, response.run_id) == ("You said: hi", error.run_id)


def test_polling_starts_fast_and_backs_off(boss, service, monkeypatch):
    pauses = []

    def sleep(_scheduler, until):
        pauses.append(until.seconds)
        yield from ()

    monkeypatch.setattr(Scheduler, "sleep", sleep)
    service.next("GET", "/run-1", *[{"run": {"outcome": "unknown"}}] * 10)
    boss.query("hi")
    assert (pauses[0], pauses[-1], sorted(pauses)) == (0.1, 2.0, pauses)


def test_a_silent_service_cannot_stretch_a_query(boss, service):
    service.next("GET", "/agents", service.hang)
    with pytest.raises(Timeout) as raised:
        boss.query("hi", timeout=0.2)
    assert not raised.value.outcome_unknown


def test_a_poll_that_is_never_answered_is_made_again(service):
    service.next("GET", "/run-1", service.hang)
    with McpBoss(base_url=service.url, api_key=KEY, timeout=0.5) as boss:
        assert boss.query("Hi", timeout=60).text == "You said: Hi"
    assert len(service.seen("POST", "/runs")) == 1


def test_a_failed_poll_names_the_run(boss, service):
    service.next("GET", "/run-1", Reply({}, 403))
    with pytest.raises(HTTPError, match=r"get_result\('agent-1', 'run-1'\)") as raised:
        boss.query("hi")
    assert raised.value.outcome_unknown


def test_an_outage_does_not_end_the_wait_for_a_run(boss, service):
    service.next("GET", "/run-1", *[Reply({}, 502)] * 5)
    assert boss.query("hi").text == "You said: hi"


def test_a_run_is_not_started_again_when_its_reply_is_lost(boss, service):
    service.next("POST", "/runs", Reply(status=None))
    with pytest.raises(ConnectionLost) as raised:
        boss.query("hi")
    assert raised.value.outcome_unknown
    assert len(service.seen("POST", "/runs")) == 1


def test_a_reply_without_a_run_id_is_a_protocol_error(boss, service):
    service.next("POST", "/runs", {})
    with pytest.raises(ProtocolError, match="runId"):
        boss.query("hi")


def test_waiting_ends_on_cancel_and_on_close(boss, service):
    service.finishing = False
    cancelled, closed = boss.submit("a", timeout=None), boss.submit("b", timeout=None)
    eventually(lambda: len(service.runs) == 2)
    assert cancelled.cancel()
    assert concurrent.futures.wait([cancelled]).done
    boss.close()
    assert isinstance(closed.exception(), ClientClosed)
    with pytest.raises(ClientClosed):
        boss.query("c")


def test_close_ends_a_request_in_flight(boss, service):
    service.next("GET", "/agents", service.hang)
    future = boss.submit("hi", timeout=None)
    eventually(lambda: service.requests)
    boss.close()
    assert isinstance(future.exception(), ClientClosed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_client_works_after_fork_and_pickling(boss, service):
    boss.query("parent")
    child = multiprocessing.get_context("fork").Process(target=boss.query, args=["child"])
    child.start()
    child.join()
    assert child.exitcode == 0
    with pickle.loads(pickle.dumps(boss)) as copy:
        copy.query("copy")
    boss.query("again")
    assert [r["customPrompt"] for r in service.runs.values()] == [
        "parent",
        "child",
        "copy",
        "again",
    ]
