import errno
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import click
import psutil
import pytest
from click.testing import CliRunner

import wdsload
from tests.cli.commands import run
from tests.format.shards import make_samples, tar_bytes, write_dataset
from wdsload.cli.main import main
from wdsload.cli.terminal import reports_errors, storage_options

NASTY = "[red]:smile:[/]\x1b]0;x\x07\x9b2J\r\u202e\n"
COMMAND = [sys.executable, "-m", "wdsload.cli.main"]


@pytest.mark.skipif(os.name == "nt", reason="such file names cannot exist")
def test_nothing_from_the_data_steers_the_terminal(tmp_path):
    name = NASTY.replace("/", "")
    good = [(f"../{name}\udce9", {name.lower(): b"1", "cls": NASTY.encode(), "jpg": b""})]
    members = [(f"{key}.{field}", data) for key, fields in good for field, data in fields.items()]
    (tmp_path / f"{name}.tar").write_bytes(tar_bytes(members))
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / f"{name}.tar").write_bytes(tar_bytes(members + members))
    outputs = [run(command, tmp_path) for command in ("ls", "info")]
    outputs.append(run("ls", "--shards", tmp_path))
    outputs.append(run("info", "--json", tmp_path))
    outputs.append(run("extract", tmp_path, tmp_path / "out"))
    outputs.append(run("preview", tmp_path, "-o", tmp_path / "a.png"))
    outputs += [run(c, tmp_path / "bad", status=1) for c in ("ls", "info", "verify", "index")]
    for text in outputs:
        assert "[red]:smile:[" in text
        assert text.replace("\n", "").replace("\t", "").isprintable()
    assert outputs[0].count("\n") == 1


@pytest.mark.parametrize("command", ["info", "ls", "verify", "index", "preview"])
def test_a_missing_source_is_a_short_error(tmp_path, command):
    text = run(command, tmp_path / "absent", status=1)
    assert text == f"Error: {tmp_path / 'absent'} does not exist. Check the path.\n"


def test_bad_options_and_the_member_limit(tmp_path):
    write_dataset(tmp_path, [("a", {"x": bytes(2000)})])
    assert "must be a size" in run("verify", tmp_path, "--max-member-size", "big", status=2)
    assert "over the limit of 1 kB" in run("verify", tmp_path, "--max-member-size", "1kB", status=1)
    assert "KEY=VALUE" in run("ls", tmp_path, "--storage-option", "anon", status=2)
    assert wdsload.__version__ in run("--version")


def test_storage_options_and_ctrl_c():
    seen = {}

    @click.command()
    @storage_options
    @reports_errors
    def command(storage_options):
        seen.update(storage_options)
        raise KeyboardInterrupt

    pairs = ["anon=True", "url=http://h/?a=b", 'headers={"A": "b"}', "n=3", "id=007", "key=1e5"]
    result = CliRunner().invoke(command, [f"--storage-option={pair}" for pair in pairs])
    assert (result.exit_code, result.output) == (130, "Interrupted.\n")
    assert list(seen.values()) == [True, "http://h/?a=b", {"A": "b"}, 3, "007", "1e5"]


def test_an_unforeseen_error_is_still_a_message():
    command = click.command("divide")(reports_errors(lambda: 1 / 0))
    result = CliRunner().invoke(command, catch_exceptions=False)
    assert result.exit_code == 1
    assert "ZeroDivisionError" in result.output and "WDSLOAD_TRACEBACK=1" in result.output


def test_patterns_reach_us_unexpanded_on_windows(tmp_path, monkeypatch, capsys):
    write_dataset(tmp_path, [("a*", {"x": b""}), ("b", {"x": b""})])
    (tmp_path / "also-a-match").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["wdsload", "extract", ".", "out", "--key", "a*"])
    main(standalone_mode=False)
    assert "Wrote 1 sample" in capsys.readouterr().out


def test_info_does_not_import_torch(tmp_path):
    write_dataset(tmp_path, make_samples(3))
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "info", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Samples  3" in done.stdout
    assert "numpy" in modules
    assert not modules & {"torch", "webdataset"}


def test_a_closed_pipe_is_quiet(tmp_path):
    write_dataset(tmp_path, [(f"{i:090d}", {"x": b""}) for i in range(3000)])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "ls", tmp_path], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_an_invalid_argument_is_not_taken_for_a_closed_pipe(capsys):
    @reports_errors
    def command():
        raise OSError(errno.EINVAL, "Invalid argument")

    with pytest.raises(SystemExit, match=r"^1$"):
        command()
    assert "Invalid argument" in capsys.readouterr().err


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
def test_ctrl_c_while_workers_start_is_quiet(tmp_path):
    write_dataset(tmp_path, [("a", {"x": bytes(20_000_000)})])
    command = [*COMMAND, "verify", "--jobs=2", *[tmp_path] * 1000]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None and len(psutil.Process(process.pid).children()) < 3:
            time.sleep(0.01)  # until both workers and the resource tracker exist
        time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Interrupted.\n", 130)
