"""Which files of a folder are its checkpoint."""

import json

import numpy as np
import pytest
from arrays import listing
from safetensors.numpy import save_file

from harness import galop_refuses

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARDS = [f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)]


def save(path, *names):
    save_file({name: np.zeros(1) for name in names}, path)


def write_index(path, **files):
    path.write_text(json.dumps({"weight_map": files}))


def sources(folder):
    return {tensor["name"]: tensor["file"].rpartition("/")[2] for tensor in listing(folder)}


@pytest.fixture
def sharded(tmp_path):
    for name, shard in zip("abc", SHARDS, strict=True):
        save(tmp_path / shard, name)
    write_index(tmp_path / INDEX, **dict(zip("abc", SHARDS, strict=True)))
    return tmp_path


def test_other_weights_beside_a_model_are_left_out(sharded):
    for other in ["consolidated", "adapter_model", "model.fp16", "model-00001-of-00002"]:
        save(sharded / f"{other}.safetensors", "a", other)
    write_index(sharded / "consolidated.safetensors.index.json", a="consolidated.safetensors")
    assert list(sources(sharded).values()) == SHARDS
    (sharded / INDEX).unlink()
    save(sharded / WHOLE, "a")
    assert sources(sharded) == {"a": WHOLE}


def test_a_whole_file_beside_an_index(sharded):
    save(sharded / WHOLE, "a", "z")
    galop_refuses(["inspect", sharded], "two checkpoints", WHOLE, INDEX)
    assert list(sources(sharded / INDEX).values()) == SHARDS
    (sharded / SHARDS[2]).unlink()
    assert sources(sharded) == {"a": WHOLE, "z": WHOLE}
    (sharded / INDEX).write_text("")
    assert sources(sharded) == {"a": WHOLE, "z": WHOLE}
    write_index(sharded / INDEX, a=WHOLE, b=SHARDS[1])
    assert sources(sharded) == {"a": WHOLE, "b": SHARDS[1], "z": WHOLE}


def test_an_index_gives_all_that_its_files_hold(sharded):
    save(sharded / SHARDS[0], "a", "b", "unlisted")
    assert sources(sharded) == dict(zip("abc", SHARDS, strict=True), unlisted=SHARDS[0])


@pytest.mark.parametrize("missing", SHARDS)
def test_a_missing_shard_is_noticed_with_no_index(sharded, missing):
    (sharded / INDEX).unlink()
    assert len(sources(sharded)) == 3
    (sharded / missing).unlink()
    galop_refuses(["inspect", sharded], f"but not {missing}")


def test_shards_may_be_numbered_from_zero(tmp_path):
    for number in range(2):
        save(tmp_path / f"part-0000{number}-of-00002.safetensors", str(number))
    assert list(sources(tmp_path)) == ["0", "1"]
