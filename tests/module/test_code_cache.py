"""The cache of what NVRTC compiles."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda_tool import tool

KERNEL = 'extern "C" __global__ void k(int *x) { *x = %s; }\n'


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GALOP_LOG", "info")
    monkeypatch.setenv("GALOP_CACHE", str(tmp_path / "not/yet/made"))
    (tmp_path / "k.cu").write_text(KERNEL % 12345)
    return tmp_path / "not/yet/made"


def build(folder, arch="compute_80", output="out"):
    """Whether NVRTC ran, and the module's bytes."""
    log = tool("load", "k.cu", "compile", arch, "save", output).stderr
    return "with NVRTC" in log, (folder / output).read_bytes()


def test_processes_compile_a_source_once_between_them(cache, tmp_path):
    with ThreadPoolExecutor() as pool:
        builds = list(pool.map(lambda i: build(tmp_path, output=f"out{i}"), range(3)))
    code = builds[0][1]
    assert b"12345" in code
    assert sorted(builds) == [(False, code), (False, code), (True, code)]

    assert b"sm_90" in build(tmp_path, "compute_90")[1]
    (tmp_path / "k.cu").write_text(KERNEL % 54321)
    assert b"54321" in build(tmp_path)[1]


def test_an_entry_that_cannot_be_trusted_is_not_used(cache, tmp_path):
    _, code = build(tmp_path)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    before, _, after = whole.rpartition(b"12345")
    for damaged in [whole[:-9], before + b"12346" + after]:
        entry.write_bytes(damaged)
        assert build(tmp_path) == (True, code)
        assert entry.read_bytes() == whole
    entry.chmod(0o666)
    assert build(tmp_path) == (True, code)


def test_a_header_of_the_users_own_is_read_anew(cache, tmp_path):
    (tmp_path / "k.cu").write_text(f'# include "{tmp_path}/n.h"\n' + KERNEL % "N")
    for number in [b"12345", b"54321"]:
        (tmp_path / "n.h").write_bytes(b"#define N " + number)
        assert number in build(tmp_path)[1]


def test_the_entries_used_longest_ago_make_room(cache, tmp_path):
    cache.mkdir(parents=True)
    old, recent, other = cache / f"{0:016}.code", cache / f"{1:016}.code", cache / "notes.code"
    for time, path in enumerate([other, old, recent]):
        path.touch()
        os.truncate(path, 600 << 20)  # a hole, which takes no space
        os.utime(path, (time, time))
    build(tmp_path)
    assert (old.exists(), recent.exists(), other.exists()) == (False, True, True)
    assert not build(tmp_path)[0]


def test_it_compiles_without_a_cache(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("GALOP_CACHE", os.devnull)
    assert [build(tmp_path)[0] for _ in range(2)] == [True, True]
