"""Which NVSHMEM the plug-in opens, and what it says of its release."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import BUILD, ROOT, galop, succeed

SONAME = "libnvshmem_host.so.3"
pytestmark = pytest.mark.skipif(
    not (BUILD / "galop-nvshmem.so").exists(), reason="this build found no NVSHMEM"
)


def plugin(**variables):
    unset = {"GALOP_NVSHMEM", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH", "HOME"}
    env = {name: value for name, value in os.environ.items() if name not in unset}
    info = galop("info", "--json", env=env | {k: str(v) for k, v in variables.items()})
    return next(x for x in json.loads(info.stdout)["plugins"] if x["name"] == "nvshmem")


def wheel_in(prefix):
    folder = prefix / "lib/python3.12/site-packages/nvidia/nvshmem/lib"
    folder.mkdir(parents=True)
    return folder / SONAME


def write_library(path, version, lacking=()):
    """One that only tells its release, which is all that `galop info` asks."""
    names = re.findall(r"X\((nvshmem\w+)\)", (ROOT / "plugins/nvshmem/library.h").read_text())
    names.remove("nvshmemx_vendor_get_version_info")
    source = "".join(f"void {name}(void) {{}}\n" for name in names if name not in lacking)
    source += "void nvshmemx_vendor_get_version_info(int *a, int *b, int *c) {"
    source += "*a = {}, *b = {}, *c = {};".format(*version) + "}"
    succeed("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, stdin=source)


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
def test_the_wheel_of_the_active_environment_is_taken(tmp_path, variable):
    release, _, built_against = plugin()["version"].partition(" at ")
    library = wheel_in(tmp_path)
    library.symlink_to(Path(built_against))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").touch()
    place = tmp_path / "bin" if variable == "PATH" else tmp_path
    assert plugin(**{variable: place})["version"] == f"{release} at {library}"


def test_another_release_is_named_beside_the_headers(tmp_path):
    write_library(wheel_in(tmp_path), (3, 99, 1))
    version = plugin(VIRTUAL_ENV=tmp_path)["version"]
    assert re.match(r"NVSHMEM 3\.99\.1 \(Galop was built for 3\.\d+\.\d+\) at /", version)


@pytest.mark.parametrize(
    ("version", "lacking", "cause"),
    [((4, 0, 0), [], "4.0.0"), ((3, 0, 6), ["nvshmem_ptr"], "3.0.6, which lacks nvshmem_ptr")],
)
def test_a_release_that_cannot_serve_is_refused(tmp_path, version, lacking, cause):
    write_library(tmp_path / SONAME, version, lacking)
    reason = plugin(GALOP_NVSHMEM=tmp_path / SONAME)["reason"]
    assert f"{tmp_path / SONAME} is NVSHMEM {cause}, and Galop was built for 3." in reason
