import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest

from harness import galop


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail instead of skipping")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """made_once(name, make) gives a folder that make(folder) has filled, and that others share.

    It is for what peers take long to make, whatever the build. Parallel workers share it, and so do
    runs that name the same folder in GALOP_TEST_CACHE.
    """
    own = tmp_path_factory.getbasetemp()
    of_this_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    cache = Path(os.environ.get("GALOP_TEST_CACHE", of_this_run)).resolve() / "made"
    cache.mkdir(parents=True, exist_ok=True)

    def folder_of(name, make):
        folder, done = cache / name, cache / f"{name}.done"
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture
def toy(tmp_path):
    """The folder of a small checkpoint with random weights."""
    from toy_checkpoint import write_toy_checkpoint

    return write_toy_checkpoint(tmp_path)


@pytest.fixture(scope="session")
def real_checkpoint():
    """The folder of the model that `make run` uses."""
    from default_model import fetch_default_model
    from files import RefusalError

    try:
        return fetch_default_model()
    except RefusalError as error:
        pytest.skip(str(error))


def pytest_collection_modifyitems(config, items):
    backends = json.loads(galop("info", "--json").stdout)["backends"]
    reason = next(backend for backend in backends if backend["name"] == "cuda").get("reason")
    if reason and config.getoption("--require-gpu"):
        pytest.exit(reason, returncode=1)
    for item in items:
        if reason and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=reason))
