"""Galop as the allocator of PyTorch and CuPy."""

import sys
from pathlib import Path

import pytest

from harness import succeed
from package import ENVIRONMENT


@pytest.mark.gpu
@pytest.mark.parametrize("cases", ["inductor", "not inductor"])
def test_cases(cases):
    pytest.importorskip("torch")
    path = Path(__file__).with_name("allocator_cases.py")
    succeed(sys.executable, "-m", "pytest", "-q", path, "-k", cases, env=ENVIRONMENT, timeout=300)
