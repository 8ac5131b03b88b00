"""Other people's servers, over the network."""

import contextlib
import os
import queue
import socket
import subprocess
from pathlib import Path

import pytest

import mcpkit
from tests.support.paths import NPM_BIN, PEER_PYTHON
from tests.support.scripted_http import Authority, free_port
from tests.support.waiting import eventually

# server-everything has no option for the address that it listens on.
LOOPBACK_ONLY = """data:text/javascript,
    import net from "node:net";
    const listen = net.Server.prototype.listen;
    net.Server.prototype.listen = function (port, done) {
        return listen.call(this, port, "127.0.0.1", done);
    };
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    gzip on; gzip_types application/json text/event-stream;
    proxy_http_version 1.1;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate server.pem; ssl_certificate_key server.pem;
        if ($http_x_api_key != "letmein") {{ return 401; }}
        location = /mcp {{ return 307 /mcp/; }}
        location = /mcp/ {{ proxy_pass http://127.0.0.1:{http}/mcp; }}
        location = /down {{ proxy_pass http://127.0.0.1:{nobody}; }}
        location = /ws {{
            proxy_pass http://127.0.0.1:{websocket};
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
        }}
    }}
}}
"""


@contextlib.contextmanager
def running(command, port):
    def is_listening():
        assert process.poll() is None, "the server ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    env = {**os.environ, "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(is_listening)
            yield port
        finally:
            process.kill()


def everything(mode, port=None):
    command = ["node", "--import", LOOPBACK_ONLY, NPM_BIN / "mcp-server-everything", mode]
    return running(command, port or free_port())


@pytest.fixture(scope="module")
def sdk():
    """Gives the port of the SDK's server of that kind, which starts on first need."""
    ports, script = {}, Path(__file__).with_name("sdk_remote_server.py")

    def port_of(kind):
        if kind not in ports:
            port = free_port()
            ports[kind] = stack.enter_context(running([PEER_PYTHON, script, kind, str(port)], port))
        return ports[kind]

    with contextlib.ExitStack() as stack:
        yield port_of


@pytest.mark.parametrize(
    ("mode", "path", "transport"),
    [("streamableHttp", "mcp", None), ("sse", "sse", None), ("sse", "sse", "sse")],
)
def test_everything(mode, path, transport, tmp_path):
    steps, updates = [], queue.Queue()
    with (
        everything(mode) as port,
        mcpkit.connect(
            f"http://127.0.0.1:{port}/{path}",
            transport=transport,
            roots=[tmp_path],
            on_sampling=lambda _: "Paris",
            on_elicitation=lambda _: {"name": "Ada"},
        ) as client,
    ):
        assert client.protocol_version == "2025-11-25"
        sums = client.map("get-sum", [{"a": a, "b": 100} for a in range(20)])
        assert all(str(100 + a) in result.text for a, result in enumerate(sums))
        assert "Paris" in client.call("trigger-sampling-request", {"prompt": "Capital?"}).text
        assert "Ada" in client.call("trigger-elicitation-request").text
        assert tmp_path.as_uri() in client.call("get-roots-list").text
        slow = "trigger-long-running-operation"
        client.call(slow, {"duration": 0.1, "steps": 2}, on_progress=steps.append)
        with pytest.raises(mcpkit.Timeout):
            client.call(slow, {"duration": 60, "steps": 1}, timeout=0.2)
        uri = client.list_resources()[0].uri
        client.subscribe(uri, updates.put)
        client.call("toggle-subscriber-updates")
        assert updates.get(timeout=30) == uri
    assert [step.progress for step in steps] == [1, 2]


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_everything_restarted_gets_a_new_session(mode, path):
    port, lost = free_port(), queue.Queue()
    with mcpkit.Client(f"http://127.0.0.1:{port}/{path}", on_reconnect=lost.put) as client:
        for word in "before", "after":
            with everything(mode, port):
                assert word in client.call("echo", {"message": word}).text
        assert isinstance(lost.get(timeout=30), ConnectionError)


def exercise(client, *, streams=True):
    def tallied(what):
        return int(client.call("tallied", {"what": what}).text)

    text, steps = "é\u2028" * 50_000, []
    assert client.call("echo", {"message": text}).text == text
    client.call("count", {"to": 3}, on_progress=steps.append)
    assert len(steps) == 3 * streams
    if streams:  # without one, this SDK does not notice a hang-up
        before, hanging = tallied("started"), client.submit("hang")
        eventually(lambda: tallied("started") > before)
        hanging.cancel()
        eventually(lambda: tallied("stopped") == before + 1, "the tool is stopped")


@pytest.mark.parametrize(
    ("kind", "url", "pinned", "agreed"),
    [
        ("http", "http://127.0.0.1:{}/mcp", None, "2026-07-28"),
        ("http", "http://127.0.0.1:{}/mcp", "2025-11-25", "2025-11-25"),
        ("json", "http://127.0.0.1:{}/mcp", None, "2026-07-28"),
        ("json", "http://127.0.0.1:{}/mcp", "2025-03-26", "2025-03-26"),
        ("sse", "http://127.0.0.1:{}/sse", "2024-11-05", "2024-11-05"),
        ("sse", "http://127.0.0.1:{}/sse", None, "2025-11-25"),
        ("websocket", "ws://127.0.0.1:{}", "2025-11-25", "2025-11-25"),
    ],
)
def test_official_sdk(sdk, kind, url, pinned, agreed):
    with mcpkit.connect(url.format(sdk(kind)), protocol_version=pinned) as client:
        assert client.protocol_version == agreed
        exercise(client, streams=kind != "json")


def test_official_sdk_closes_a_stream_and_it_is_resumed(sdk):
    url = f"http://127.0.0.1:{sdk('http')}/mcp"
    with mcpkit.connect(url, protocol_version="2025-11-25") as client:
        assert [client.call("detour").text for _ in range(2)] == ["1", "2"]


def test_tls_with_a_private_ca_behind_nginx(sdk, tmp_path, refusing_port):
    authority, port = Authority(tmp_path), free_port()
    certificate = authority.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    certificate.write_to_path(tmp_path / "server.pem")
    ports = {"http": sdk("http"), "websocket": sdk("websocket"), "nobody": refusing_port}
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, **ports))
    site, options = f"127.0.0.1:{port}", {"verify": authority.file}
    with running(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port):
        with pytest.raises(mcpkit.ConnectFailed, match="not trusted"):
            mcpkit.connect(f"https://{site}/mcp")
        with pytest.raises(mcpkit.AuthError, match="401"):
            mcpkit.connect(f"https://{site}/mcp", **options)
        options["headers"] = {"X-Api-Key": "letmein"}
        with pytest.raises(mcpkit.HTTPError, match="502 Bad Gateway nginx"):
            mcpkit.connect(f"https://{site}/down", retry=mcpkit.Retry(attempts=1), **options)
        for url, version in (
            (f"https://{site}/mcp", None),
            (f"https://{site}/mcp", "2025-11-25"),
            (f"wss://{site}/ws", None),
        ):
            with mcpkit.connect(url, protocol_version=version, **options) as client:
                exercise(client)
