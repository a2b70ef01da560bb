"""A checkpoint's config.json, as people and their tools save it."""

import json
import os

import pytest

from harness import BUILD, assert_refused, run, succeed
from toy_checkpoint import write_toy_checkpoint


def generate(folder, check=succeed):
    return check(BUILD / "galop", "generate", "--ids", folder, "--tokens", 4, stdin="1 2")


def test_other_spellings_give_the_same_tokens(tmp_path):
    path = write_toy_checkpoint(tmp_path) / "config.json"
    expected = generate(tmp_path).stdout
    config = json.loads(path.read_text()) | {"model_max_length": 10**30, "hidden_size": 96.0}
    text = json.dumps(dict(reversed(config.items())), indent="\t").replace("\n", "\r\n")
    (tmp_path / "blob").write_bytes(text.encode("utf-8-sig"))
    path.unlink()
    path.symlink_to("blob")
    assert generate(tmp_path).stdout == expected


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_what_is_no_config_is_named(tmp_path, name):
    path = write_toy_checkpoint(tmp_path) / name
    for contents, fragment in [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b'{\n"a" 1}', "bad JSON"),
        (b"[]", "not an object"),
        (b"{}".ljust(5 << 20), "at most 4 MiB"),
    ]:
        path.write_bytes(contents)
        assert_refused(generate(tmp_path, run), path, fragment)
    path.unlink()
    path.symlink_to("gone")
    assert_refused(generate(tmp_path, run), path, "No such file")
    path.unlink()
    os.mkfifo(path)
    assert_refused(generate(tmp_path, run), path, "regular file")


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"rope_scaling": "linear"}, "must be an object"),
        ({"num_hidden_layers": 10**6}, "no tensor 'model.layers.4."),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, changes, fragment):
    path = write_toy_checkpoint(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert_refused(generate(tmp_path, run), fragment)
