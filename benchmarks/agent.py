"""The agent loop: a turn of eight 200 ms tool calls against one, and long runs against short."""

import statistics
import sys
import time

import mcpkit
from mcpkit.agent import AgenticLoop, HookManager, ModelReply, ToolCall

ROUNDS = 9


class Caller:
    """Stands in for a model, and takes no time: asks for some calls, then answers."""

    def __init__(self, calls):
        self.calls = calls

    def complete(self, request):
        if request.messages[-1]["role"] == "tool":
            return ModelReply("Done.")
        return ModelReply("", [ToolCall(request.tools[0].name) for _ in range(self.calls)])


def nap() -> str:
    time.sleep(0.2)
    return "rested"


def seconds(loop, calls):
    loop.llm = Caller(calls)
    started = time.perf_counter()
    result = loop.run("Go.")
    elapsed = time.perf_counter() - started
    assert [call.result.text for call in result.tool_calls] == ["rested"] * calls
    return elapsed


class Endless:
    def complete(self, request):
        return ModelReply("", [ToolCall("note", {"text": "x" * 100})])


def note(text: str) -> str:
    return text


def long_runs():
    hooks = HookManager()
    hooks.before_model(lambda request: None)

    def cpu_seconds(steps):
        with AgenticLoop(Endless(), tools=[note], hooks=hooks, max_iterations=steps) as loop:
            loop.tools.list_tools()  # connects
            started = time.process_time()
            result = loop.run("Go.")
            elapsed = time.process_time() - started
        assert [call.result.text for call in result.tool_calls] == ["x" * 100] * steps
        return elapsed

    times = [(cpu_seconds(100), cpu_seconds(1000), cpu_seconds(4000)) for _ in range(3)]
    short, long, longest = map(statistics.median, zip(*times, strict=True))
    ratios = f"1,000 steps {long / short:.1f} times that, 4,000 steps {longest / short:.1f}"
    print(f"{'long run':12}  100 steps {short * 1000:.0f} ms of CPU, {ratios}")


def main():
    server = mcpkit.Client([sys.executable, "-m", "benchmarks.agent", "serve"], id="sleepy")
    for where, tools in (("stdio server", {"mcp_clients": [server]}), ("local", {"tools": [nap]})):
        with AgenticLoop(Caller(1), **tools) as loop:
            seconds(loop, 1)  # connects
            pairs = [(seconds(loop, 1), seconds(loop, 8)) for _ in range(ROUNDS)]
        one, eight = map(statistics.median, zip(*pairs, strict=True))
        figures = f"one {one * 1000:.0f} ms, eight {eight * 1000:.0f} ms, ratio {eight / one:.2f}"
        print(f"{where:12}  {figures}")
    long_runs()


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        sleepy = mcpkit.Server("sleepy")
        sleepy.add_tool(nap)
        sleepy.run()
    else:
        main()
