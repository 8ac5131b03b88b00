import os
import pickle
import random
import shutil
import stat
import subprocess
import tempfile

import pytest

from mcpkit import ClientClosed, ConfigError, HTTPError, InvalidArguments, MCPWarning, Timeout
from mcpkit.boss import DeploymentFailed, package
from tests.boss.standin import POD, Reply, events

pytestmark = pytest.mark.filterwarnings("error::mcpkit.MCPWarning")

DONE = {"type": "done"}


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def uploaded(service):
    return service.seen("POST", "/upload")[-1].zip


def test_deploying_creates_uploads_starts_and_lists(boss, service, pkg, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    first = boss.deploy(pkg, name="weather")
    (pkg / "index.js").write_text("export const schema = {}; export function rain() {}")
    second = boss.deploy(pkg, function_id=first.function_id)
    assert (first.tools, second.tools) == ([], [{"name": "rain"}])
    assert [function["name"] for function in service.functions.values()] == ["weather"]
    assert all(request.path.startswith("/api/v1/") for request in service.requests)
    assert (os.listdir(scratch), os.listdir(pkg)) == ([], ["index.js"])


def test_progress_counts_the_upload_and_names_each_stage(boss, pkg):
    (pkg / "data.bin").write_bytes(random.Random(0).randbytes(500_000))
    reports = []
    boss.deploy(pkg, name="weather", on_progress=reports.append)
    sent = [report.progress for report in reports if report.message == "Uploading"]
    assert len(sent) > 2 and sent == sorted(sent) and sent[-1] == reports[1].total > 500_000
    stages = [report.message for report in reports if report.message != "Uploading"]
    assert stages == ["Created fn-1", "Starting", "Scheduled as pod-1", "Running", "Ready"]


def test_everything_is_checked_before_anything_is_created(boss, service, pkg, monkeypatch):
    with pytest.raises(InvalidArguments, match="3 characters"):
        boss.deploy(pkg, name="ab")
    with pytest.raises(InvalidArguments, match="name="):
        boss.deploy(pkg)
    with pytest.raises(ConfigError, match="not a folder"):
        boss.deploy(pkg / "typo", name="weather")
    with pytest.raises(ConfigError, match=r"no index\.js"):
        boss.deploy(pkg.parent, name="weather")
    monkeypatch.setattr(package, "MAX_SIZE", 24)
    with pytest.raises(ConfigError, match="over 24 bytes"):
        boss.deploy(pkg, name="weather")
    assert service.requests == []


def test_no_schema_is_only_a_warning(boss, pkg):
    (pkg / "index.js").write_text("export { schema } from './lib.js'")
    with pytest.warns(MCPWarning, match="export const schema"):
        boss.deploy(pkg, name="weather")


def test_hidden_files_and_litter_stay_behind(boss, service, pkg):
    add(pkg, ".env", ".git/config", "old.zip", "lib/é.zip", "node_modules/a/test.pem")
    os.utime(pkg / "index.js", (0, 0))
    os.mkfifo(pkg / "pipe")
    boss.deploy(pkg, name="weather")
    files = [name for name in uploaded(service).namelist() if not name.endswith("/")]
    assert sorted(files) == ["index.js", "lib/é.zip", "node_modules/a/test.pem"]


def uploaded_files(service):
    return sorted(name for name in uploaded(service).namelist() if not name.endswith("/"))


def test_files_that_look_like_secrets_go_only_if_they_are_named(
    boss, service, pkg, cli, configured
):
    add(pkg, "prod.env", "lib/secret.pem", "credentials.json", "id_rsa", "keyboard.js")
    named = r"them: credentials.json, id_rsa, lib/secret.pem, prod.env\. "
    with pytest.raises(ConfigError, match=named):
        boss.deploy(pkg, name="weather")
    assert service.requests == []
    boss.deploy(pkg, name="weather", include="./lib/", exclude=["*.env", "*.json", "id_rsa"])
    assert uploaded_files(service) == ["index.js", "keyboard.js", "lib/secret.pem"]
    cli("hosted", "deploy", pkg, "-i", "fn-1", "--exclude", "[clp]*", "--include", "id_rsa")
    assert uploaded_files(service) == ["id_rsa", "index.js", "keyboard.js"]


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_files_that_git_ignores_go_only_if_they_are_named(boss, service, pkg):
    subprocess.run(["git", "init", "-q", pkg], check=True)
    (pkg / ".gitignore").write_text("*.log\nnode_modules/\n")
    add(pkg, "lib/debug.log", "lib/a.js", "node_modules/a/index.js")
    with pytest.raises(ConfigError, match=r"git ignores them: lib/debug.log\. "):
        boss.deploy(pkg, name="weather")
    boss.deploy(pkg, name="weather", include=["*.log"])
    assert "lib/debug.log" in uploaded_files(service)


def test_a_git_hook_uploads_no_ignored_file(boss, service, pkg, monkeypatch):
    subprocess.run(["git", "init", "-q", pkg.parent], check=True)
    (pkg.parent / ".gitignore").write_text("*.log\n")
    add(pkg, "debug.log")
    monkeypatch.setenv("GIT_DIR", str(pkg.parent / ".git"))
    with pytest.raises(ConfigError, match=r"git ignores them: debug\.log"):
        boss.deploy(pkg, name="weather")
    assert service.requests == []


def test_no_link_leads_out_of_the_folder(boss, service, pkg, tmp_path):
    add(tmp_path, "private/notes.txt")
    add(pkg, "lib/a.js")
    (pkg / "file").symlink_to(tmp_path / "private/notes.txt")
    (pkg / "folder").symlink_to("../private")
    (pkg / "inside.js").symlink_to(pkg / "lib/a.js")
    (pkg / "lib/loop").symlink_to("..")
    with pytest.warns(MCPWarning, match="left out") as caught:
        boss.deploy(pkg, name="weather")
    assert len(caught) == 2
    archive = uploaded(service)
    assert sorted(archive.namelist()) == ["index.js", "inside.js", "lib/", "lib/a.js", "lib/loop"]
    assert stat.S_ISLNK(archive.getinfo("inside.js").external_attr >> 16)
    assert archive.read("inside.js") == b"lib/a.js"


def test_an_index_that_links_out_is_refused(boss, pkg, tmp_path):
    (pkg / "index.js").rename(tmp_path / "real.js")
    (pkg / "index.js").symlink_to(tmp_path / "real.js")
    with pytest.raises(ConfigError, match="link"):
        boss.deploy(pkg, name="weather")


def test_a_refused_upload_starts_nothing(boss, service, pkg):
    service.next("POST", "/upload", {"success": False, "message": "bad import"})
    with pytest.raises(DeploymentFailed, match=r"(?s)bad import.*try again.*fn-1"):
        boss.deploy(pkg, name="weather")
    assert service.seen("POST", "/start") == []


def test_a_crash_gives_both_streams_once_the_service_has_them(boss, service, pkg):
    (pkg / "index.js").write_text("export const schema = {}; throw new Error()")
    service.next("GET", "/logs", {"logs": {"stdout": "", "stderr": ""}})
    with pytest.raises(DeploymentFailed, match=r"(?s)status 1.*starting up.*thrown") as raised:
        boss.deploy(pkg, name="weather")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.function_id, error.stdout, error.stderr) == (
        "fn-1",
        "starting up",
        "Error: thrown",
    )


def test_missing_logs_do_not_hide_the_crash(boss, service, pkg):
    (pkg / "index.js").write_text("export const schema = {}; throw new Error()")
    service.next("GET", "/logs", Reply({}, 404))
    with pytest.raises(DeploymentFailed, match="Crashed with status 1"):
        boss.deploy(pkg, name="weather")


@pytest.mark.parametrize(
    ("log", "why"),
    [
        (
            [POD, {"type": "initContainerTerminated", "name": "npm", "exitCode": 2}, DONE],
            "status 2",
        ),
        ([{"type": "error", "message": "no {quota}"}, DONE], "no {quota}"),
        ([POD, {"type": "mainContainerCrashBackOff"}, DONE], "after a crash"),
        ([POD, {"type": "mainContainerRunning"}], "broke off"),
    ],
)
def test_a_log_that_ends_in_trouble_is_a_failure(boss, service, pkg, log, why):
    service.next("GET", "/deployment-logs", events(log))
    with pytest.raises(DeploymentFailed, match=why) as raised:
        boss.deploy(pkg, name="weather")
    assert raised.value.stderr == "Error: thrown"


@pytest.mark.parametrize(
    "log",
    [
        [POD, {"type": "fromTheFuture"}, DONE],
        [{"type": "error", "message": "slow node"}, {"type": "mainContainerReady"}],
    ],
)
def test_ready_or_an_untroubled_end_is_success(boss, service, pkg, log):
    service.next("GET", "/deployment-logs", Reply({}, 503), events(log))
    assert boss.deploy(pkg, name="weather").tools == []


def test_a_log_that_never_ends_times_out(boss, service, pkg):
    function_id = boss.deploy(pkg, name="weather", wait=False).function_id
    service.next("GET", "/deployment-logs", endlessly(service, POD))
    with pytest.raises(Timeout, match='"fn-1" was not ready'):
        boss.get_deployment(function_id, timeout=0.5)


def endlessly(service, event):
    return events(iter(lambda: None if service.closing.wait(0.01) else event, None))


def test_a_time_out_tells_of_the_trouble_so_far(boss, service, pkg):
    function_id = boss.deploy(pkg, name="weather", wait=False).function_id
    crash, heard = {"type": "mainContainerCrashBackOff", "reason": "OOMKilled"}, []
    while not heard:  # on a busy machine, the time may run out before the first event
        service.next("GET", "/deployment-logs", endlessly(service, crash))
        with pytest.raises(Timeout) as raised:
            boss.get_deployment(function_id, on_progress=heard.append, timeout=0.5)
    assert "OOMKilled). It may still come up: mcpboss hosted show fn-1" in str(raised.value)


def test_closing_is_not_taken_for_a_failed_deployment(boss, service, pkg):
    function_id = boss.deploy(pkg, name="weather", wait=False).function_id
    service.next("GET", "/deployment-logs", endlessly(service, POD))
    with pytest.raises(ClientClosed):
        boss.get_deployment(function_id, on_progress=lambda _: boss.close())


@pytest.mark.parametrize(
    ("chunk", "headers"),
    [
        (b"event: DeploymentLogPayload\ndata: {\n\n", {}),
        (b"ff\r\n: cut off", {"Transfer-Encoding": "chunked"}),
    ],
    ids=["bad JSON", "lost connection"],
)
def test_a_broken_log_fails_the_deployment_and_names_the_tool(boss, service, pkg, chunk, headers):
    broken = Reply(iter([chunk]), headers={"Content-Type": "text/event-stream", **headers})
    service.next("GET", "/deployment-logs", broken)
    with pytest.raises(DeploymentFailed, match="broke off") as raised:
        boss.deploy(pkg, name="weather")
    assert (raised.value.function_id, raised.value.outcome_unknown) == ("fn-1", True)


def test_env_is_set_before_the_start_and_other_variables_stay(boss, service, pkg):
    boss.deploy(pkg, name="weather", env={"A": "1", "B": "2"})
    assert boss.deploy(pkg, function_id="weather", env={"B": "3"}).function_id == "fn-1"
    assert service.functions["fn-1"]["env"] == [["A", "1"], ["B", "3"]]
    order = [r.method for r in service.requests if r.method == "PUT" or r.path.endswith("/start")]
    assert order == ["POST", "PUT", "POST"]


@pytest.mark.parametrize("env", [["A=hunter2"], {"A": 1}, {"A": None}, {"A=hunter2": ""}, {"": ""}])
def test_a_bad_env_is_refused_unquoted_before_anything_is_sent(boss, service, pkg, env):
    with pytest.raises(InvalidArguments, match="env=") as caught:
        boss.deploy(pkg, name="weather", env=env)
    assert "hunter2" not in str(caught.value) and service.requests == []


def test_a_refused_creation_does_not_quote_the_env(boss, service, pkg):
    service.next("POST", "/hosted-functions", lambda sent: Reply({"invalid": sent.json}, 400))
    with pytest.raises(HTTPError) as caught:
        boss.deploy(pkg, name="weather", env={"KEY": "hunter2"})
    assert "hunter2" not in f"{caught.value} {caught.value!r}"


def test_a_name_in_use_warns_before_anything_is_created(boss, service, pkg):
    boss.deploy(pkg, name="weather")
    with pytest.raises(MCPWarning, match=r'"weather" already exists \(fn-1\)'):
        boss.deploy(pkg, name=" weather")
    assert boss.deploy(pkg, function_id="weather").function_id == "fn-1"
    assert list(service.functions) == ["fn-1"]


def test_a_key_that_may_not_list_can_still_deploy(boss, service, pkg):
    service.next("GET", "/hosted-functions", Reply({}, 403))
    assert boss.deploy(pkg, name="weather").function_id == "fn-1"


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_a_submodule_or_a_failing_git_lets_no_ignored_file_through(boss, service, pkg):
    add(pkg, "inner/a.js", "inner/own.json", "late.json", "prod.env.bak")
    (pkg / ".gitignore").write_text("late.json\n")
    (pkg / "inner/.gitignore").write_text("own.json\n")
    for folder in (pkg, pkg / "inner"):
        subprocess.run(["git", "init", "-q", folder], check=True)
    link = ["git", "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},inner"]
    subprocess.run(link, cwd=pkg, check=True)
    with pytest.raises(ConfigError, match=r"them: inner/own.json, late.json, prod.env.bak\. "):
        boss.deploy(pkg, name="weather")
    (pkg / ".git/index").write_text("damaged")
    with pytest.raises(ConfigError, match="git cannot say what it ignores"):
        boss.deploy(pkg, name="weather")
    assert service.requests == []
    boss.deploy(pkg, name="weather", include="*")
    assert "late.json" in uploaded_files(service)
