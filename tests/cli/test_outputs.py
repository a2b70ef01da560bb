"""Where the files of a command go, and what a failed or interrupted one leaves."""

import contextlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, SANITIZED, galop, galop_refuses, run, succeed
from toy_checkpoint import write_toy_checkpoint

COPY = ["run", "builtin", "identity", "--input", "x.npy"]
COPY_TWICE = [*COPY, "--input", "x.npy", "--output", "old.npy"]
preloads = pytest.mark.skipif(SANITIZED, reason="a sanitizer must be the first to be preloaded")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(6.0))
    Path("old.npy").write_text("precious")


@pytest.fixture
def written(in_scratch):
    galop(*COPY, "--output", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.arange(6.0))
    contents = Path("y.npy").read_bytes()
    Path("y.npy").unlink()
    return contents


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@contextlib.contextmanager
def nothing_changes():
    before = files()
    yield
    assert files() == before


def shell(line):
    """Runs `line`, in which $@ is a command that lacks only the path of its output."""
    return ["bash", "-c", line, "-", BUILD / "galop", *COPY, "--output"]


@pytest.mark.parametrize(
    "line",
    [
        'echo before > log; "$@" /dev/stdout >> log; echo after >> log',
        'echo before > log; "$@" /dev/fd/7 7>> log; echo after >> log',
        'ln -s /dev/stderr link; { echo before; "$@" link 2>&1; echo after; } > log',
        '{ echo before; "$@" /dev/stdout; echo after; } | cat > log',
        'exec 7>> log; echo before >&7; "$@" /proc/$$/fd/7 7>&-; echo after >&7',
    ],
)
def test_a_descriptor_is_written_where_it_stands(written, line):
    succeed(*shell(line))
    assert Path("log").read_bytes() == b"before\n" + written + b"after\n"


@pytest.mark.parametrize("rest", ["/dev/stdout >&-", "/dev/stdin < old.npy", "/dev/fd/3 3>&-"])
def test_a_descriptor_that_was_not_opened_for_it_is_refused(rest):
    with nothing_changes():
        result = run(*shell(f'"$@" {rest}'))
    assert result.returncode == 1
    assert f"cannot write {rest.split()[0]}: " in result.stderr


def test_stats_follow_the_tokens_in_a_log(tmp_path):
    Path("log").write_text("before\n")
    Path("model").mkdir()
    options = ["--ids", write_toy_checkpoint(tmp_path / "model"), "--tokens", 1]
    with Path("log").open("a") as log:
        galop("generate", *options, "--stats", "/dev/stdout", stdin="1 2", stdout=log)
    before, token, stats = Path("log").read_text().splitlines()
    assert (before, token.isdigit(), json.loads(stats)["new_tokens"]) == ("before", True, 1)


def test_a_link_to_no_file_is_followed(written):
    Path("folder").mkdir()
    Path("folder/link").symlink_to("new.npy")
    galop(*COPY, "--output", "folder/link")
    assert Path("folder/link").is_symlink()
    assert Path("folder/new.npy").read_bytes() == written


def test_permissions_are_kept_whatever_the_umask():
    Path("old.npy").chmod(0o664)
    galop(*COPY, "--output", "old.npy", umask=0o077)
    assert Path("old.npy").stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("second", "cause"),
    [("nowhere/y.npy", "No such file"), ("/dev/full", "No space"), ("./old.npy", "one file")],
)
def test_no_output_is_replaced_unless_all_can_be(second, cause):
    with nothing_changes():
        galop_refuses([*COPY_TWICE, "--output", second], second, cause)


def interrupted(number, no_tmpfile, *wrapper):
    settings = {"LD_PRELOAD": BUILD / "tests/interrupt.so", "SIGNAL": int(number), "AT_SYNC": 2}
    settings["NO_TMPFILE"] = int(no_tmpfile)
    env = os.environ | {name: str(value) for name, value in settings.items()}
    return run(*wrapper, BUILD / "galop", *COPY_TWICE, "--output", "new.npy", env=env)


@preloads
@pytest.mark.parametrize(
    ("number", "no_tmpfile"),
    [(signal.SIGKILL, False)]
    + [(number, no) for number in (signal.SIGINT, signal.SIGTERM) for no in (False, True)],
)
def test_an_interrupted_command_leaves_nothing(number, no_tmpfile):
    if number == signal.SIGKILL:
        try:
            os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            pytest.skip("this file system has no unnamed files")
    with nothing_changes():
        result = interrupted(number, no_tmpfile, "env", "--default-signal=INT")
    assert result.returncode == -number


@preloads
@pytest.mark.parametrize("no_tmpfile", [False, True])
def test_an_ignored_signal_changes_nothing(written, no_tmpfile):
    expected = files() | {"old.npy": written, "new.npy": written}
    assert interrupted(signal.SIGHUP, no_tmpfile, "nohup").returncode == 0
    assert files() == expected
