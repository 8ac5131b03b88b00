import base64
import contextlib
import hashlib
import queue
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.sync.server import serve

import mcpkit
from mcpkit.deadline import Deadline
from mcpkit.protocol.codec import Overflow
from mcpkit.wire.websocket import FrameReader, WebSocket
from tests.support.scripted_http import Authority, Scripted, proxy, unanswered_port
from tests.support.scripted_http import keep as keep


@pytest.fixture
def server(keep):
    def start(handler, **options):
        server = keep(serve(handler, "127.0.0.1", 0, max_size=None, **options))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return (
            f"{'wss' if options.get('ssl') else 'ws'}://127.0.0.1:{server.socket.getsockname()[1]}"
        )

    return start


@pytest.fixture
def connect(keep):
    def connect(url, seconds=30, **options):
        socket, heard = keep(contextlib.closing(WebSocket(url, **options))), queue.Queue()
        socket.open(Deadline(seconds))

        def read():
            try:
                for message in socket.read():
                    heard.put(message)
            except mcpkit.ConnectionLost as end:
                heard.put(end)

        threading.Thread(target=read, daemon=True).start()
        return socket, lambda: heard.get(timeout=30)

    return connect


@pytest.fixture
def raw(keep):
    """A server that accepts the upgrade, sends `frames` in the same packet, and does `then`."""

    def start(frames=b"", then=lambda request: request.rfile.read()):
        def script(request):
            key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            request.write(request.head(101, Sec_WebSocket_Accept=proof) + frames)
            request.drop()
            then(request)

        return keep(Scripted(script)).url.replace("http", "ws")

    return start


def echo(connection):
    for message in connection:
        connection.send(message)


def test_text_and_binary_come_back_whole_and_in_order(server, connect):
    socket, hear = connect(server(echo))
    messages = [("é".encode(), False), (b"\xff" * 3_000_000, True), (b"", False)]
    for data, binary in messages:
        socket.send(data, binary=binary)
    assert [hear() for _ in messages] == messages


def test_frame_that_arrives_with_the_handshake_is_not_lost(raw, connect):
    assert connect(raw(b"\x81\x02hi"))[1]() == (b"hi", False)


@given(
    st.lists(st.lists(st.binary(max_size=200), min_size=1, max_size=4), max_size=4),
    st.integers(1, 300),
)
def test_any_fragmenting_and_splitting_gives_the_same_messages(messages, step):
    frames = []
    for parts in messages:
        for number, part in enumerate(parts, 1):
            opcode = Opcode.BINARY if number == 1 else Opcode.CONT
            frames += Frame(opcode, part, fin=number == len(parts)), Frame(Opcode.PING, b"p")
    stream = b"".join(frame.serialize(mask=False) for frame in frames) + b"\x88\x00"
    chunks = iter(stream[start : start + step] for start in range(0, len(stream), step))
    read = iter(FrameReader(chunks.__next__, 800).messages().__next__, (8, b""))
    assert [data for opcode, data in read if opcode == 2] == [b"".join(parts) for parts in messages]


def test_message_over_the_limit_is_skipped_and_the_next_is_read(server, connect):
    socket, hear = connect(server(echo), max_size=1000)
    socket.send("<" + "x" * 1_000_000 + ">")
    socket.send("next")
    (start, _), (end, _) = hear(), hear()
    assert isinstance(start, Overflow) and start.start[:1] + end.end[-1:] == b"<>"
    assert hear() == (b"next", False)


@pytest.mark.parametrize("frame", [b"\x83\x00", b"\x80\x00", b"\xc1\x00", b"\x89\x7e\x01\x00"])
def test_illegal_frame_ends_the_connection(raw, connect, frame):
    assert "does not allow" in str(connect(raw(frame))[1]())


def test_close_by_the_other_side_is_told_with_its_reason(server, connect):
    socket, hear = connect(server(lambda connection: connection.close(1008, "Bad token")))
    assert "1008 Bad token" in str(hear())
    with pytest.raises(mcpkit.ConnectionLost):
        socket.send("late")


def test_close_sends_what_is_queued_and_says_goodbye(server, connect):
    heard = queue.Queue()
    socket, _ = connect(server(lambda peer: heard.put((list(peer), peer.close_code))))
    socket.send("last words")
    socket.close()
    assert heard.get(timeout=30) == (["last words"], 1000)


def test_pings_are_answered_and_silence_ends_the_connection(server, raw, connect):
    url = server(lambda peer: peer.ping().wait() and peer.send("ponged"))
    assert connect(url)[1]() == (b"ponged", False)
    assert "pings went unanswered" in str(connect(raw(), keepalive=0.02)[1]())


@pytest.mark.parametrize("seconds", [float("inf"), float("nan"), -1, "20"])
def test_unusable_keepalive_is_refused_at_once(seconds):
    with pytest.raises(mcpkit.ConfigError, match="keepalive="):
        WebSocket("ws://127.0.0.1", keepalive=seconds)


def test_message_behind_a_stalled_one_can_be_withdrawn_and_close_does_not_wait(raw, connect):
    reading, over = threading.Event(), threading.Event()
    socket, hear = connect(raw(then=lambda peer: (peer.rfile.read(1), reading.set(), over.wait())))
    socket.send(bytes(30_000_000), "stalled")
    socket.send("behind", "behind")
    assert reading.wait(30)
    assert socket.withdraw("behind") and not socket.withdraw("stalled")
    socket.close()
    assert isinstance(hear(), mcpkit.ConnectionLost)
    over.set()


@pytest.mark.parametrize("secure", [False, True])
def test_headers_tls_and_proxies_apply(server, connect, keep, tmp_path, secure):
    def tell(peer):
        peer.send(f"{peer.request.path} {peer.request.headers['Key']} {peer.subprotocol}")
        peer.send(str("Proxy-Authorization" in peer.request.headers))
        echo(peer)

    authority, middle = Authority(tmp_path), keep(Scripted(proxy))
    url = server(tell, ssl=authority.server if secure else None, subprotocols=["mcp"])
    proxies = {"all": middle.url.replace("//", "//p:p@")}
    options = {"headers": {"Key": "k"}, "verify": authority.file, "proxies": proxies}
    socket, hear = connect(f"{url}/a?b", subprotocol="mcp", **options)
    socket.send(big := b"x" * 2_000_000)
    assert [hear()[0] for _ in range(3)] == [b"/a?b k mcp", b"False", big]
    assert middle.seen[0].verb == "CONNECT" and middle.seen[0].headers["Proxy-Authorization"]


def test_handshake_that_is_refused_redirected_or_stalled_says_so(connect, keep):
    web, other = keep(Scripted()), keep(Scripted())
    url = web.url.replace("http", "ws")
    with pytest.raises(mcpkit.ProtocolError, match="not a WebSocket server"):
        connect(url)
    web.script = lambda request: request.reply(307, Location=other.url)
    with pytest.raises(mcpkit.HTTPError, match="307"):
        connect(url)
    assert not other.connections
    with pytest.raises(mcpkit.Timeout):
        connect(f"ws://127.0.0.1:{keep(unanswered_port()).getsockname()[1]}", seconds=0.1)
