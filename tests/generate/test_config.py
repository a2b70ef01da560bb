"""A checkpoint's config.json, as people and their tools save it."""

import json
import os

import pytest
from reference import edit_json

from harness import BUILD, assert_refused, run, succeed


def generate(folder, check=succeed):
    return check(BUILD / "galop", "generate", "--ids", folder, "--tokens", 4, stdin="1 2")


def test_other_spellings_give_the_same_tokens(toy):
    path = toy / "config.json"
    expected = generate(toy).stdout
    config = json.loads(path.read_text()) | {"model_max_length": 10**30, "hidden_size": 96.0}
    text = json.dumps(dict(reversed(config.items())), indent="\t").replace("\n", "\r\n")
    (toy / "blob").write_bytes(text.encode("utf-8-sig"))
    path.unlink()
    path.symlink_to("blob")
    assert generate(toy).stdout == expected


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_what_is_no_config_is_named(toy, name):
    path = toy / name
    for contents, fragment in [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b'{\n"a" 1}', "bad JSON"),
        (b"[]", "not an object"),
        (b"{}".ljust(5 << 20), "at most 4 MiB"),
    ]:
        path.write_bytes(contents)
        assert_refused(generate(toy, run), path, fragment)
    path.unlink()
    path.symlink_to("gone")
    assert_refused(generate(toy, run), path, "No such file")
    path.unlink()
    os.mkfifo(path)
    assert_refused(generate(toy, run), path, "regular file")


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"model_type": "gpt2"}, '"model_type" is "gpt2"'),
        ({"model_type": None}, 'no "model_type"'),
        ({"rms_norm_eps": None}, '"rms_norm_eps" must be'),
        ({"hidden_act": "gelu"}, '"hidden_act" is "gelu"'),
        ({"quantization_config": {"bits": 4}}, '"quantization_config"'),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor"'),
        ({"is_causal": False}, '"is_causal"'),
        ({"rope_scaling": "linear"}, "must be an object"),
        ({"rope_scaling": {"rope_type": "mrope"}}, '"mrope" is not supported'),
        ({"rope_scaling": {"rope_type": "linear"}, "rope_theta": float("nan")}, '"rope_theta"'),
        ({"layer_types": ["chunked_attention"] * 4}, '"chunked_attention"'),
        ({"hidden_size": None}, '"hidden_size" must be'),
        ({"intermediate_size": 128}, "not the one in config.json"),
        ({"num_hidden_layers": 5}, "no tensor 'model.layers.4."),
        ({"num_hidden_layers": 10**6}, "the limit is 1024"),
        ({"max_position_embeddings": 4}, "do not fit"),
        ({"sliding_window": 4}, '"sliding_window" allows'),
    ],
)
def test_a_wrong_setting_is_refused(toy, changes, fragment):
    edit_json(toy / "config.json", **changes)
    assert_refused(generate(toy, run), fragment)
