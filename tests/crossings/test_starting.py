"""Under gevent, starting a server forks, and so runs the fork hooks of every module.

On Windows, gevent can wait for neither a pipe nor a process without a thread.
"""

import os
import sys

import pytest

import mcpkit
from tests.support.harness import GEVENT

pytestmark = pytest.mark.crossing

pytest.importorskip("gevent")
on_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows needs threads for this")


def test_servers_start_side_by_side_under_gevent_once_a_store_is_in_use(unruly, tmp_path):
    server = unruly("quiet")
    server.first_line = GEVENT
    output = server.output_of(f"""
        import gevent, subprocess
        import filelock  # it has a fork hook, as a store in SQLite has
        connect(store={str(tmp_path / "store.db")!r}).call("echo", {{"message": "a"}}, key=1)
        starting = [gevent.spawn(lambda: connect().call("pid").text) for _ in range(4)]
        starting.insert(2, gevent.spawn(subprocess.run, "exit", shell=True))
        gevent.joinall(starting, raise_error=True)
        print(len({{str(greenlet.value) for greenlet in starting}}))
    """)
    assert output == ["5"]


def test_a_child_forked_while_a_server_starts_neither_ends_it_nor_keeps_its_pipes(unruly):
    server = unruly("quiet")
    server.first_line = GEVENT
    output = server.output_of("""
        import gevent, gevent.event, stat
        def count_pipes():
            with os.scandir("/dev/fd") as entries:
                return sum(stat.S_ISFIFO(entry.stat().st_mode) for entry in entries)
        def hold_the_start():
            if gevent.getcurrent() is not main:
                os.read(held, 1)
        main, has_forked, (held, release) = gevent.getcurrent(), gevent.event.Event(), os.pipe()
        os.register_at_fork(after_in_parent=has_forked.set, after_in_child=hold_the_start)
        before = count_pipes()
        starting = gevent.spawn(lambda: connect().call("echo", {"message": "a"}).text)
        has_forked.wait()
        if (child := os.fork()) == 0:
            gevent.idle()  # the copied greenlets unwind
            os._exit(count_pipes() - before)
        status = os.waitpid(child, 0)[1]
        os.write(release, b"!")
        print(os.waitstatus_to_exitcode(status), starting.get())
    """)
    assert output == ["0", "a"]


@on_windows
def test_more_servers_than_gevent_has_threads_hold_up_no_greenlet(unruly):
    server = unruly("quiet")
    server.first_line = GEVENT
    output = server.output_of("""
        import gevent, socket
        clients = [connect() for _ in range(gevent.get_hub().threadpool.maxsize + 1)]
        try:
            clients[0].call("hang", timeout=0.1)
        except mcpkit.Timeout:
            print(len(clients[-1].call("echo", {"message": "a" * 1_000_000}).text))
        print(socket.gethostbyname("localhost"))
    """)
    assert output == ["1000000", "127.0.0.1"]


@on_windows
def test_a_server_answers_while_it_waits_for_its_input():
    program = f"{GEVENT}; from mcpkit.demo import server; server.run()"
    with mcpkit.connect([sys.executable, "-c", program], inherit_env=True) as client:
        assert client.call("add", {"a": 1, "b": 2}).text == "3"
