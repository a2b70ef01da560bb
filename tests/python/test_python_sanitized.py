import os
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SANITIZED, run, succeed


@pytest.mark.skipif(not SANITIZED, reason="this build has no sanitizer")
def test_the_package_under_address_sanitizer():
    libraries = succeed("ldd", BUILD / "libgalop.so").stdout.split()
    runtime = [word for word in libraries if word.startswith("/") and "libasan" in word]
    if not runtime:
        pytest.skip("Python can run under GCC's AddressSanitizer only")
    settings = {
        "LD_PRELOAD": f"{runtime[0]} libstdc++.so.6",  # the runtime looks there for __cxa_throw
        "ASAN_OPTIONS": "detect_leaks=0",  # Python keeps much of its memory to the end
        "PYTHONMALLOC": "malloc",
        "PYTEST_ADDOPTS": "",  # or a parallel run's worker would start workers of its own
    }
    tests = sorted(Path(__file__).parent.glob("test_api_*.py"))
    command = [sys.executable, "-m", "pytest", "-s", "-m", "not heavy and not gpu", *tests]
    result = run(*command, cwd=ROOT, env=os.environ | settings)
    assert result.returncode == 0, result.stdout + result.stderr
