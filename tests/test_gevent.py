"""Under gevent's monkey patches. `make test-gevent` runs the promise tests under them too."""

import concurrent.futures
import json
import socket
import subprocess
import sys

import pytest
import requests

from tests.support.harness import GEVENT, GEVENT_CTRL_C
from tests.support.paths import ROOT
from tests.test_promises import server as server


def test_100_greenlets_share_one_client(server):
    server.first_line = GEVENT
    output = server.output_of("""
        import gevent
        client = connect(timeout=90)
        def work(n):
            if n % 2:
                return client.call("meet", {"parties": 100, "n": n}).text
            return client.submit("meet", {"parties": 100, "n": n}).result().text
        greenlets = [gevent.spawn(work, n) for n in range(100)]
        print(*(greenlet.get() for greenlet in greenlets))
    """)
    assert output == [str(n) for n in range(100)]


def test_the_manuals_handler_takes_a_ctrl_c_that_comes_while_our_reader_runs(server):
    assert GEVENT_CTRL_C in (ROOT / "docs" / "client.md").read_text("utf-8")
    server.first_line = GEVENT
    output = server.output_of(f"""
        import gevent, logging, signal
        {GEVENT_CTRL_C}
        client = connect()
        before = client.call("pid").text
        def interrupt(record):  # the reader logs each message that it receives
            if "->" in record.msg:
                wire.removeFilter(interrupt)
                signal.raise_signal(signal.SIGINT)
        wire = logging.getLogger("mcpkit.wire")
        wire.setLevel(logging.DEBUG)
        wire.addFilter(interrupt)
        try:
            client.call("pid")
            client.call("hang")
        except KeyboardInterrupt:
            print(client.call("pid").text == before)
    """)
    assert output == ["True"]


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preload"])
def test_gunicorns_gevent_worker_serves_requests_side_by_side(unruly, tmp_path, options):
    (tmp_path / "site_.py").write_text(f"""if True:
        import mcpkit
        client = mcpkit.Client({json.dumps(unruly().target)}, timeout=90)
        def app(environ, start_response):
            result = client.call("meet", {{"parties": 10, "n": int(environ["QUERY_STRING"])}})
            start_response("200 OK", [])
            return [result.text.encode()]
    """)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, number = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "gunicorn", "-k", "gevent", "-b", f"fd://{number}"]
        command += [*options, "--pythonpath", str(tmp_path), "site_:app"]
        with subprocess.Popen(command, cwd=ROOT, pass_fds=[number]) as gunicorn:
            try:
                with concurrent.futures.ThreadPoolExecutor(10) as pool:
                    texts = pool.map(lambda n: requests.get(f"{url}?{n}").text, range(10))
                    assert list(texts) == list("0123456789")
            finally:
                gunicorn.terminate()
