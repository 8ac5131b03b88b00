"""`mcpkit batch` and `mcpkit journal`, with a server that keeps its own log of what ran."""

import csv
import json
import os
import pathlib
import shlex
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mcpkit.cli import main
from tests.support.paths import command_line
from tests.support.waiting import eventually

SERVER = [sys.executable, str(pathlib.Path(__file__).with_name("payroll.py"))]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paid.log").touch()


def run(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def batch(text, *words, status=0, out="out.csv"):
    pathlib.Path("in.csv").write_text(text, "utf-8")
    return run("batch", command_line(SERVER), "pay", "in.csv", "-o", out, *words, status=status)


def paid():
    return sorted(pathlib.Path("paid.log").read_text("utf-8").split())


def written():
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_spreadsheet_goes_in_and_a_safe_one_comes_out():
    text = (
        "\ufeffWages\n\nId;Name;Amount;ZIP;Due\n"
        "9007199254741001;=cmd|x;1.234,5;01234;31.01.2027\n2;refused;-1;;\n"
    )
    result = batch(text, "--progress", status=1)
    header, first, second = written()
    assert header == ["Id", "name", "amount", "zip", "due", "status", "net", "to", "'=odd", "error"]
    assert first[:5] == ["9007199254741001", "'=cmd|x", "1234.5", "01234", "2027-01-31"]
    assert first[5:] == ["done", "-1234.5", "'=cmd|x", "[1]", ""]
    assert second[:9] == ["2", "refused", "-1", "", "", "failed", "", "", ""]
    assert pathlib.Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert "2/2" in result.stderr and "failed row, on line 5" in result.stderr


def test_the_default_checkpoint_serves_one_input():
    batch("name,amount,month\nada,1,1\nbob,1,1")
    assert "2 from the checkpoint" in batch("month;name;amount\n1;bob;1\n1;ada;1").stderr
    before = written()
    assert "--checkpoint" in batch("name,amount,month\nada,1,2\nbob,1,2", status=1).stderr
    assert (paid(), written()) == (["ada", "bob"], before)
    batch("name,amount\nada,1\nbob,1\ncy,1", "--checkpoint", "out.csv.checkpoint")
    assert "--checkpoint" in batch("name,amount,month\nada,1,1\nbob,1,1", status=1).stderr
    assert paid() == ["ada", "bob", "cy"]


def test_an_input_of_which_nothing_was_sent_may_be_corrected():
    assert 'needs "amount"' in batch("name,sum\nada,1", status=1).stderr
    batch("name,amount\nada,1")


def test_a_row_that_may_have_run_is_settled_with_no_server():
    text, options = "Row No,name,amount\n7,fatal,1\n8,ada,2", ["--key", "row_no"]
    assert "mcpkit journal" in batch(text, *options, "--max-in-flight", "1", status=3).stderr
    counts, _, entry = run("journal", "out.csv.checkpoint").stdout.splitlines()
    assert counts.startswith("1 done, 0 failed, 1 unknown")
    assert (entry.split()[:2], entry.split()[4]) == (["unknown", "pay"], "7")
    run("journal", "out.csv.checkpoint", "--settle", "7", "done", "--result", "By hand.")
    batch(text, *options, "--checkpoint", "out.csv.checkpoint", out="out.jsonl")
    first, second = map(json.loads, pathlib.Path("out.jsonl").read_text().splitlines())
    assert (first["status"], first["result"], second["amount"]) == ("done", "By hand.", 2)
    assert paid() == ["ada", "fatal"]

    listed = json.loads(run("journal", "out.csv.checkpoint", "--status", "all", "--json").stdout)
    assert [(entry["key"], entry["status"]) for entry in listed["entries"]] == [
        ("7", "done"),
        ("8", "done"),
    ]
    pruned = run("journal", "out.csv.checkpoint", "--prune-before", "2999-01-01")
    assert "Forgot 2 calls" in pruned.stderr


def test_a_row_with_no_key_is_settled_by_the_id_in_its_error():
    batch("name,amount\nfatal,1", status=3)
    id = written()[1][-1].split()[-1]
    assert id in run("journal", "out.csv.checkpoint").stdout
    run("journal", "out.csv.checkpoint", "--settle", id, "unsent")
    batch("name,amount\nfatal,1", status=3)
    assert paid() == ["fatal", "fatal"]


def test_an_output_that_is_mended_and_run_sends_no_done_row_again():
    batch("id,name,amount\n1,ada,1\n2,refused,1", "--key", "id", status=1)
    mended = pathlib.Path("out.csv").read_text().replace("2,refused", "2,bob")
    assert "--checkpoint" in batch(mended, "--key", "id", out="next.csv", status=1).stderr
    carry_on = ["--checkpoint", "out.csv.checkpoint", "--redo", "failed"]
    batch(mended, "--key", "id", *carry_on, out="next.csv")
    assert paid() == ["ada", "bob", "refused"]


def test_a_dry_run_and_a_refusal_send_and_write_nothing():
    assert batch('name,amount\nada,"1,5"', "--dry-run").stdout == '{"name": "ada", "amount": 1.5}\n'
    told = batch("name,amount,Pay on\nada,,x", "--dry-run").stderr
    assert "not sent: Pay on" in told and "Line 2 would fail" in told
    assert "Line 3" in batch("name,amount,due\nada,1,\nbob,1,03/04/2027", status=1).stderr
    assert "overwrite" in batch("name,amount\nada,1", out="in.csv", status=2).stderr
    assert "no journal" in run("journal", "missing.db", status=1).stderr
    assert (paid(), sorted(os.listdir())) == ([], ["in.csv", "paid.log"])


def test_advice_names_the_flags_of_the_command():
    batch("name,amount\nada,1", "--checkpoint", "c.db")
    advice = batch("name,amount\nAda,1", "--checkpoint", "c.db", status=1).stderr
    assert "--key" in advice and "--new-rows" in advice and "=" not in advice
    assert paid() == ["ada"]


def test_a_config_file_can_rule_the_tool_out():
    entry = {"command": SERVER[0], "args": SERVER[1:], "excludeTools": ["pay"]}
    pathlib.Path("c.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    pathlib.Path("in.csv").write_text("name,amount\nada,1")
    words = ["batch", "s", "pay", "in.csv", "-o", "out.csv", "--config", "c.json"]
    assert 'no tool "pay"' in run(*words, status=1).stderr


def test_an_output_that_cannot_be_written_spoils_no_older_one_and_repeats_no_row():
    pathlib.Path("out.csv").write_text("older")
    obstacle = pathlib.Path(f".out.csv.{os.getpid()}.part")
    obstacle.mkdir()
    assert "The same command writes it" in batch("name,amount\nada,1", status=1).stderr
    assert written() == [["older"]]
    obstacle.rmdir()
    batch("name,amount\nada,1")
    assert (written()[1][2], paid()) == ("done", ["ada"])


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
def test_ctrl_c_writes_what_is_known_and_the_same_command_carries_on():
    text = "name,amount\nslow,1\nada,1"
    pathlib.Path("in.csv").write_text(text)
    words = ["batch", command_line(SERVER), "pay", "in.csv", "-o", "out.csv", "--max-in-flight=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "mcpkit", *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            eventually(paid)
            command.send_signal(signal.SIGINT)
            assert b"Waiting" in command.stderr.readline()
        finally:
            pathlib.Path("go").touch()
        assert command.wait() == 1
    assert [row[2] for row in written()[1:]] == ["done", "unsent"]
    assert "another input" in batch("name,amount,month\nslow,1,2", status=1).stderr
    batch(text)
    assert paid() == ["ada", "slow"]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_an_outcome_whose_checkpoint_is_not_found_is_not_paid_again(out):
    pathlib.Path(out).write_text("name,amount\n", "utf-8")  # no batch has written this one
    batch("name,amount\nada,1", out=out)
    os.replace(f"{out}.checkpoint", "first.db")
    assert "earlier batch" in batch("name,amount\nada,1", out=out, status=1).stderr
    batch("name,amount\nada,1", "--checkpoint", "first.db", out=out)
    assert paid() == ["ada"]


def test_keys_that_a_spreadsheet_has_saved_in_another_way_are_not_paid_again(monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, os.getcwd())
    key = "--key", "name", "--key", "month"
    going_on = *key, "--checkpoint=~/out.csv.checkpoint"  # a shell leaves this "~" as it is
    batch("name,amount,month\nada,1,2027-03-01", *key)
    saved = "name,amount,month\nada,1,3/1/2027\nbob,1,3/1/2027"
    assert "2027-03-01" in batch(saved, *going_on, status=1).stderr
    batch("name,amount,month\nada,1,2027-03-01\nbob,1,2027-03-01", *going_on)
    batch("name,amount,month\ncy,1,2027-03-01", *going_on, "--new-rows")
    assert paid() == ["ada", "bob", "cy"]


def test_a_dry_run_says_why_a_cell_cannot_be_sent():
    result = batch("name,amount\nada,100000000000000.01", "--dry-run")
    assert "Line 2 would fail" in result.stderr and "lose digits" in result.stderr


def test_the_command_that_settles_can_be_pasted():
    told = batch("name,amount\nfatal,1", out="my pay.csv", status=3).stderr
    assert shlex.split(told.splitlines()[-1])[-3:] == ["mcpkit", "journal", "my pay.csv.checkpoint"]
