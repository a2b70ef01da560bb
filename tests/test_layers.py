"""Includes run one way through the layers, and what is built on the library uses its API alone."""

import re

import pytest

from harness import ROOT

SRC = ROOT / "src"
LAYERS = re.search(r"foreach\(layer (.*?)\)", (SRC / "CMakeLists.txt").read_text())[1].split()
INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)


def internal_includes(folder):
    """Each include of a file under src, as the including file and the included one's layer."""
    sources = [p for p in folder.rglob("*") if p.suffix in {".c", ".h", ".cu", ".cuh", ".cpp"}]
    assert sources
    for source in sources:
        for name in INCLUDE.findall(source.read_text()):
            found = [path for path in (source.parent / name, SRC / name) if path.is_file()]
            if found and found[0].resolve().is_relative_to(SRC.resolve()):
                layer = found[0].resolve().relative_to(SRC.resolve()).parts[0]
                yield f"{source.relative_to(ROOT)} includes {name}", layer


def test_every_folder_of_src_is_a_layer():
    assert sorted(path.name for path in SRC.iterdir() if path.is_dir()) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_no_later_one(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert [what for what, used in internal_includes(SRC / layer) if used not in allowed] == []


@pytest.mark.parametrize(
    "folder",
    ["include", "cli", "generate", "nccl", "examples", "python", "plugins/tvm", "plugins/nvshmem"],
)
def test_no_internal_header_is_used_in(folder):
    assert list(internal_includes(ROOT / folder)) == []
