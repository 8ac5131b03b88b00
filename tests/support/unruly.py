"""An MCP server that misbehaves on request, on the standard library alone.

It appends what it receives and does to the journal, one JSON object a line. `Unruly` knows no
transport: it talks through a channel with the methods of `unruly_stdio.Stdio`.

Quirks: "stateless" (2026-07-28 only; otherwise sessions only), "version=V" (the session revision
that it insists on), "probe=ignore|empty|die|invalid", "list=error|hang|die|loop|late", "ttl=MS",
"banner", "quiet" (does not record what it receives), "slow" (reads nothing until JOURNAL.go
exists), "hang=N" (reads nothing if it is the Nth to start), "subscribe=once" and "stubborn"
(ignores EOF and TERM). With "list=late", the first listing is answered only by the tool `release`.
"""

import collections
import json
import os
import sys
import threading
import time

META = "io.modelcontextprotocol/"
OBJECT = {"type": "object"}
SCHEMAS = {
    "echo": {
        "inputSchema": {
            "type": "object",
            "properties": {"message": {"type": "string"}, "note": {"type": ["string", "null"]}},
            "required": ["message"],
        }
    },
    "read": {"annotations": {"readOnlyHint": True}},
    "structured": {"outputSchema": {**OBJECT, "properties": {"n": {"type": "integer"}}}},
}


class NoReply(Exception):
    pass


class Refusal(Exception):
    pass


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def read_journal(path):
    if not os.path.exists(path):
        return []
    with open(path) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]


class Unruly:
    def __init__(self, journal, quirks=()):
        self.journal = journal
        self.quirks = dict(quirk.partition("=")[::2] for quirk in quirks)
        self.stateless = "stateless" in self.quirks
        self.extra_tools = {}
        self.listeners = {}
        self.released = threading.Event()
        self.barriers = {}
        self.held_back = []
        self.answers = collections.defaultdict(Answer)
        self.recording = threading.Lock()  # on Windows, appending is not atomic
        self.record("started")

    def record(self, event, **details):
        line = json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n"
        with self.recording, open(self.journal, "ab", 0) as file:
            file.write(line.encode())

    def count(self, event):
        return sum(entry["event"] == event for entry in read_journal(self.journal))

    def receive(self, message, channel):
        """Note a message. For a request, return the work that answers it, which may block."""
        if "quiet" not in self.quirks:
            self.record("received", message=message if len(str(message)) < 9999 else {"huge": 1})
        if not isinstance(message, dict):
            return None
        if message.get("method") == "notifications/cancelled":
            self.cancelled(message["params"]["requestId"])
        elif "method" not in message:
            self.answers[message["id"]].give(message)
        elif "id" in message:
            return lambda: self.answer(message, channel)
        return None

    def cancelled(self, request_id):
        """The client said so, or hung up where that means the same."""
        self.listeners.pop(request_id, None)
        self.record("cancelled", id=request_id)

    def answer(self, request, channel):
        handler = getattr(self, "on_" + request["method"].replace("/", "_"), None)
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        try:
            if handler is None:
                raise Refusal(-32601, "Method not found")
            result = handler(request, request.get("params", {}), channel)
            reply["result"] = {"resultType": "complete", **result} if self.stateless else result
        except Refusal as refusal:
            reply["error"] = dict(zip(("code", "message", "data"), refusal.args, strict=False))
        except NoReply:
            return
        channel.send(reply)

    def announce(self, method, params, channel, wanted):
        if not self.stateless:
            channel.send({"jsonrpc": "2.0", "method": method, "params": params})
        for stream, (filters, listener) in list(self.listeners.items()):
            if filters.get(wanted):
                tagged = {**params, "_meta": {META + "subscriptionId": stream}}
                listener.send({"jsonrpc": "2.0", "method": method, "params": tagged})

    # Methods.

    def greeting(self):
        changing = {"listChanged": True}
        features = {"tools": changing, "prompts": {}, "resources": {"subscribe": True}}
        return {"capabilities": {**features, "logging": {}}, "instructions": "Be careful."}

    def on_server_discover(self, request, params, channel):
        if self.stateless:
            info = {META + "serverInfo": {"name": "unruly", "version": "1"}}
            return {"supportedVersions": ["2026-07-28"], "_meta": info, **self.greeting()}
        probe = self.quirks.get("probe")
        if probe == "empty":
            return {}
        if probe == "die":
            channel.drop()
        if probe in ("ignore", "die"):
            raise NoReply
        raise Refusal(-32602 if probe == "invalid" else -32601, "What?")

    def on_initialize(self, request, params, channel):
        if self.stateless:
            raise Refusal(-32022, "Unsupported", {"supported": ["2026-07-28"], "requested": "?"})
        version = self.quirks.get("version", params["protocolVersion"])
        info = {"name": "unruly", "version": "1"}
        return {"protocolVersion": version, "serverInfo": info, **self.greeting()}

    def on_tools_list(self, request, params, channel):
        fault = self.quirks.get("list")
        if fault == "error":
            raise Refusal(-32603, "No list today")
        if fault == "die":
            channel.drop()
        if fault in ("hang", "die"):
            raise NoReply
        if fault == "late" and not self.held_back:
            self.held_back.append({"jsonrpc": "2.0", "id": request["id"], "result": {"tools": []}})
            raise NoReply
        names = [name.removeprefix("tool_") for name in dir(self) if name.startswith("tool_")]
        tools = [{"name": name, "inputSchema": OBJECT, **SCHEMAS.get(name, {})} for name in names]
        tools += self.extra_tools.values()
        caching = {"ttlMs": int(self.quirks.get("ttl", 0))} if self.stateless else {}
        if "cursor" in params and fault != "loop":
            return {"tools": tools[5:], **caching}
        return {"tools": tools[:5], "nextCursor": "rest", **caching}

    def on_tools_call(self, request, params, channel):
        name, arguments = params["name"], params.get("arguments", {})
        if name in self.extra_tools and not hasattr(self, f"tool_{name}"):
            return text(json.dumps(arguments))
        if not hasattr(self, f"tool_{name}"):
            raise Refusal(-32602, f"Unknown tool: {name}")
        return getattr(self, f"tool_{name}")(request, channel, **arguments)

    def on_resources_list(self, request, params, channel):
        return {"resources": [{"uri": "note://a", "name": "a"}]}

    def on_resources_templates_list(self, request, params, channel):
        return {"resourceTemplates": [{"uriTemplate": "note://{id}", "name": "note"}]}

    def on_resources_read(self, request, params, channel):
        return {"contents": [{"uri": params["uri"], "text": "A note."}]}

    def on_prompts_list(self, request, params, channel):
        return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}

    def on_prompts_get(self, request, params, channel):
        content = {"type": "text", "text": json.dumps(params["arguments"])}
        return {"messages": [{"role": "user", "content": content}]}

    def on_completion_complete(self, request, params, channel):
        return {"completion": {"values": [params["argument"]["value"] + "da"]}}

    def on_subscriptions_listen(self, request, params, channel):
        wanted = params["notifications"]
        self.listeners[request["id"]] = (wanted, channel)
        granted = {"notifications": wanted, "_meta": {META + "subscriptionId": request["id"]}}
        method = "notifications/subscriptions/acknowledged"
        channel.send({"jsonrpc": "2.0", "method": method, "params": granted})
        self.record("listening", to=wanted)
        raise NoReply

    def on_resources_subscribe(self, request, params, channel):
        if self.quirks.get("subscribe") == "once" and self.count("listening"):
            raise Refusal(-32603, "Busy")
        self.record("listening", to={"resourceSubscriptions": [params["uri"]]})
        return {}

    def on_resources_unsubscribe(self, request, params, channel):
        return {}

    on_logging_setLevel = on_ping = on_resources_unsubscribe

    # Tools that behave.

    def tool_echo(self, request, channel, message, **_):
        return text(message)

    def tool_pid(self, request, channel):
        return text(os.getpid())

    def tool_env(self, request, channel):
        return text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd()}))

    def tool_big(self, request, channel, size):
        return text("x" * size)

    def tool_fail(self, request, channel):
        return {**text("It went wrong."), "isError": True}

    def tool_structured(self, request, channel, n):
        return {**text(json.dumps({"n": n})), "structuredContent": {"n": n}}

    def tool_meet(self, request, channel, parties, n=0):
        """Returns only once `parties` calls are inside it together."""
        self.barriers.setdefault(parties, threading.Barrier(parties)).wait()
        return text(n)

    def tool_progress(self, request, channel, steps, hang=False):
        token = request["params"].get("_meta", {}).get("progressToken")
        for step in range(1, steps + 1):
            params = {"progressToken": token, "progress": step, "total": steps}
            channel.send({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        if hang:
            raise NoReply
        return text("done")

    def tool_log(self, request, channel, lines):
        for line in lines:
            params = {"level": "warning", "data": line}
            channel.send({"jsonrpc": "2.0", "method": "notifications/message", "params": params})
        return text("done")

    def tool_add_tool(self, request, channel, tool, announce=True):
        self.extra_tools[tool["name"]] = {"inputSchema": OBJECT, **tool}
        if announce:
            self.announce("notifications/tools/list_changed", {}, channel, "toolsListChanged")
        return text("done")

    def tool_touch(self, request, channel, uri):
        method = "notifications/resources/updated"
        self.announce(method, {"uri": uri}, channel, "resourceSubscriptions")
        return text("done")

    def tool_ask(self, request, channel, method, params, forever=False):
        """Puts a question to the client as its era demands, and returns the answer."""
        question = {"method": method, "params": params}
        if not self.stateless:
            answer = self.answers[key := f"ask-{os.urandom(4).hex()}"]
            channel.send({"jsonrpc": "2.0", "id": key, **question})
            reply = answer.take()
            return text(json.dumps(reply.get("result", reply.get("error"))))
        if request["params"].get("requestState") == "asked" and not forever:
            return text(json.dumps(request["params"]["inputResponses"]["q"]))
        asking = {"inputRequests": {"q": question}, "requestState": "asked"}
        return {"resultType": "input_required", **asking}

    # Tools that do not.

    def tool_hang(self, request, channel):
        """Answers only after `release`, even if it was cancelled long before."""
        self.record("hanging", id=request["id"])
        self.released.wait()
        return text("late")

    def tool_release(self, request, channel):
        self.released.set()
        for reply in self.held_back:
            channel.send(reply)
        return text("done")

    def tool_write(self, request, channel, key, drops=0, seconds=0):
        """Leaves its mark, and the first `drops` times ends the connection without answering."""
        self.record("ran", key=key)
        if seconds:
            time.sleep(seconds)
        if drops and drops >= sum(entry.get("key") == key for entry in read_journal(self.journal)):
            channel.drop()
            raise NoReply
        return text(key)

    tool_read = tool_write

    def tool_drop(self, request, channel):
        channel.drop()
        raise NoReply

    def tool_stall(self, request, channel):
        channel.stall()
        return text("stalled")

    def tool_trickle(self, request, channel):
        channel.trickle()
        raise NoReply

    def tool_raw(self, request, channel, data, fill=0, with_="x", reply=True):
        """Writes `data` as Latin-1, with the request's id for ID and `fill` bytes for FILL."""
        data = data.replace("ID", str(request["id"])).replace("FILL", with_ * fill)
        channel.write(data.encode("latin-1"))
        if not reply:
            raise NoReply
        return text("done")

    def tool_shout(self, request, channel, data, times=1):
        sys.stderr.write(data * times)
        sys.stderr.flush()
        return text("done")

    def tool_spawn(self, request, channel, detached=False):
        """Starts a child that holds our pipes and ignores TERM."""
        import subprocess  # a third of the time that the server takes to start

        posix = ["sh", "-c", "trap '' TERM; while :; do sleep 1; done"]
        windows = [sys.executable, "-S", "-c", "import time; time.sleep(3600)"]
        child = subprocess.Popen(
            windows if os.name == "nt" else posix,
            stdin=subprocess.DEVNULL,
            start_new_session=detached,
        )
        return text(child.pid)

    def tool_close(self, request, channel, descriptor):
        channel.stall()
        os.close(descriptor)
        return text("done")


class Answer:
    def __init__(self):
        self.given = threading.Event()

    def give(self, value):
        self.value = value
        self.given.set()

    def take(self):
        self.given.wait()
        return self.value
