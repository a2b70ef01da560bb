"""Runs each case of the C test programs in a process of its own, with a timeout."""

import pytest

from harness import BUILD, ROOT, SKIPPED, run, succeed


def cases():
    for source in sorted((ROOT / "tests").glob("*/test_*.c")):
        program = BUILD / "tests" / source.stem
        for case in succeed(program).stdout.split():
            known = ("heavy",) if "/standin" in case else ("gpu", "heavy")
            marks = [getattr(pytest.mark, mark) for mark in known if mark in case]
            yield pytest.param(program, case, id=f"{source.stem[5:]}.{case}", marks=marks)


@pytest.mark.parametrize(("program", "case"), list(cases()))
def test_case(program, case):
    result = run(program, case)
    if result.returncode == SKIPPED:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[  PASSED  ] 1 test(s)." in result.stdout + result.stderr
