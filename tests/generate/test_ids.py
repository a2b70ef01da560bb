"""`galop generate --ids`: its options, turns and refusals."""

import json
import os

import numpy as np
import pytest
from reference import GENERATE, edit_json, generate
from safetensors.numpy import load_file, save_file

from harness import BUILD, DEVICES, MODES, SANITIZED, assert_refused, run, succeed


def tokens_of(*arguments):
    return list(map(int, generate(*arguments).stdout.split()))


@pytest.mark.skipif(SANITIZED, reason="the sanitizer has its own allocator")
@pytest.mark.parametrize("mode", MODES)
def test_a_warm_token_allocates_nothing(toy, mode):
    counting = os.environ | {"LD_PRELOAD": str(BUILD / "tests" / "count_allocations.so")}
    short, long = (
        sorted(generate(toy, [1, 2], "--tokens", n, "--mode", mode, env=counting).stderr.split())
        for n in (10, 300)
    )
    assert "allocations" in short
    assert long == short


def test_generation_stops_at_an_end_token(toy):
    tokens = tokens_of(toy, [1, 2], "--tokens", 20)
    edit_json(toy / "config.json", eos_token_id=[1000, tokens[3]])
    assert tokens_of(toy, [1, 2]) == tokens[: tokens.index(tokens[3]) + 1]
    assert tokens_of(toy, [1, 2], "--tokens", 20, "--ignore-eos") == tokens
    (toy / "generation_config.json").write_text(json.dumps({"eos_token_id": tokens[0]}))
    assert tokens_of(toy, [1, 2]) == tokens[:1]


@pytest.mark.parametrize("device", DEVICES)
def test_one_seed_gives_one_text_on_any_workers(toy, device):
    def drawn(*options):
        sampling = ["--temperature", 1.3, "--top-p", 0.9, "--tokens", 40, "--device", device]
        return tokens_of(toy, [1, 2], *sampling, *options)

    text = drawn("--seed", 7, "--workers", 1)
    assert drawn("--seed", 7, "--workers", 3, "--mode", "process") == text
    assert drawn("--seed", 7, "--workers", 4, "--groups", 2) == text
    assert drawn("--seed", 8) != text


def test_with_no_seed_the_stats_give_the_one_that_was_used(toy):
    first = tokens_of(toy, [1], "--temperature", 2, "--stats", toy / "stats.json")
    seed = json.loads((toy / "stats.json").read_text())["seed"]
    assert tokens_of(toy, [1], "--temperature", 2, "--seed", seed) == first
    assert tokens_of(toy, [1], "--temperature", 2) != first


@pytest.mark.parametrize(
    "options", [["--temperature", 1e-9], ["--temperature", 5, "--top-p", 1e-9]]
)
def test_sampling_becomes_greedy_at_its_limits(toy, options):
    assert tokens_of(toy, [1, 2], *options) == tokens_of(toy, [1, 2])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("changes", "read"),
    [
        ({}, [40, 1, 3, 10, 1, 2, 70]),  # the last outgrows the cache
        ({"model_type": "mistral", "sliding_window": 4}, [40, 1, 3, 10, 1, 2, 70]),
        (
            {"max_position_embeddings": 20, "rope_scaling": {"type": "dynamic", "factor": 4}},
            [40, 40, 8, 10, 1, 2, 70],
        ),
    ],
)
def test_a_turn_reads_only_what_is_new_and_answers_as_if_alone(toy, device, changes, read):
    edit_json(toy / "config.json", **changes)
    options = ["--tokens", 5, "--workers", 2, "--groups", 2, "--device", device]
    options += ["--logits", toy / "logits.npy"]
    long, other = list(range(40)), list(range(50, 60))
    prompts = [long, long, [*long[:5], 9, 9, 9], other, other[:3], [*other[:3], 0, 0], other * 7]
    lines = "".join(" ".join(map(str, prompt)) + "\r\n" for prompt in prompts)
    output = succeed(*GENERATE, "--ids", toy, "--turns", *options, stdin=lines).stdout
    answers = list(map(json.loads, output.splitlines()))
    logits = np.load(toy / "logits.npy").reshape(len(prompts), 5, -1)
    assert [stats["prompt_tokens"] for stats in answers[5::6]] == read
    for turn, prompt in enumerate(prompts):
        assert answers[6 * turn : 6 * turn + 5] == tokens_of(toy, prompt, *options)
        np.testing.assert_allclose(logits[turn], np.load(toy / "logits.npy"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        ("", "give one model"),
        ("a b", "give one model"),
        ("--ids a --chat", "takes no --prompt or --chat"),
        ("--ids a --prompt b", "takes no --prompt or --chat"),
        ("a --turns", "go with --ids"),
        ("a --tokens 0", "a positive number"),
        ("a --temperature -1", "0 or more"),
        ("a --temperature nan", "0 or more"),
        ("a --top-p 0", "above 0"),
        ("a --top-p 1.1", "at most 1"),
        ("a --seed 1.5", "a whole number"),
        ("a --workers 3 --groups 2", "cannot divide"),
    ],
)
def test_wrong_usage(words, fragment):
    assert_refused(run(*GENERATE, *words.split()), fragment, status=2)


@pytest.mark.parametrize(
    ("prompt", "fragment"),
    [([], "is empty"), ([1, 95], "'95' is not a token id"), ([-1], "'-1'"), (["1,2"], "'1,2'")],
)
def test_a_wrong_prompt_is_refused(toy, prompt, fragment):
    assert_refused(generate(toy, prompt, check=run), fragment)


@pytest.mark.parametrize("mode", MODES)
def test_damaged_weights_are_refused(toy, mode):
    def refused(fragment):
        assert_refused(generate(toy, [1], "--mode", mode, check=run), fragment)

    path = toy / "model.safetensors"
    weights = load_file(path)
    save_file(weights | {"model.norm.weight": weights["model.norm.weight"].astype("i1")}, path)
    refused("'model.norm.weight' is int8")
    os.truncate(path, path.stat().st_size // 2)
    refused("cut short")
    path.unlink()
    refused("no .safetensors file")
