"""Loading weights shows a bar on a terminal, and nothing anywhere else."""

import contextlib
import fcntl
import os
import re
import struct
import termios

import pytest

from harness import BUILD, MODES, run, succeed

GENERATE = [BUILD / "galop", "generate", "--ids"]


def on_terminal(*command, columns=80):
    """Gives the result, and each thing that was written over the terminal's line."""
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    result = run(*command, stdin="1 2", stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    return result, shown.decode().replace("\r\n", "\n").split("\r")[1:]


def percentages(frames):
    return [int(re.match(r"Loading weights +(\d+)% \[#*\.*\]$", frame)[1]) for frame in frames]


@pytest.mark.parametrize("columns", [0, 30, 200])
def test_galop_run(toy, columns):
    command = [BUILD / "galop", "run", "builtin", "identity", "--weights", toy, "--workers", 2]
    result, (*frames, erasure, rest) = on_terminal(*command, columns=columns)
    shown = percentages(frames)
    assert (shown[0], shown[-1], shown) == (0, 100, sorted(set(shown)))
    assert len(shown) > 10
    assert {len(frame) for frame in frames} == {len(erasure)}
    assert len(erasure) < (columns or 80)
    assert (erasure.strip(), rest) == ("", "")
    piped = succeed(*command)
    assert (result.returncode, result.stdout, piped.stderr) == (0, piped.stdout, "")


@pytest.mark.parametrize("mode", MODES)
def test_galop_generate(toy, mode):
    command = [*GENERATE, toy, "--tokens", 4, "--mode", mode, "--workers", 3, "--groups", 3]
    result, frames = on_terminal(*command)
    assert percentages(frames[:-2]) == [0, 50, 100]
    piped = succeed(*command, stdin="1 2")
    assert (result.returncode, result.stdout, piped.stderr) == (0, piped.stdout, "")


def test_a_failure_gets_a_clean_line(toy):
    config = toy / "config.json"
    config.write_text(config.read_text().replace('layers": 4', 'layers": 8'))
    result, (*frames, erasure, message) = on_terminal(*GENERATE, toy)
    assert (result.returncode, percentages(frames)[-1], erasure.strip()) == (1, 50, "")
    assert re.fullmatch(r"galop: .* has no tensor 'model\.layers\.4\..*\n", message)
