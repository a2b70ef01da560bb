"""`galop generate` against transformers in float32."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from generate import DEFAULT_MODEL, RefusalError, fetch, read_tokenizer
from harness import (
    BUILD,
    DEVICES,
    MODES,
    MPIS,
    ROOT,
    SANITIZED,
    assert_refused,
    launch,
    run,
    succeed,
)
from toy_checkpoint import write_toy_checkpoint

TOKENS = 32
TOLERANCE = 1e-3  # absolute, on logits that reach about 30
GENERATE = [sys.executable, ROOT / "examples/llama/generate.py", "--program", BUILD / "galop"]


@dataclass
class Reference:
    folder: Path
    prompt: list
    tokens: list
    logits: np.ndarray
    half_error: float  # of transformers in the checkpoint's own type


def decode_with_transformers(folder, prompt, path):
    """These imports take many seconds, so only the worker that makes a reference pays for them."""
    import torch
    from transformers import LlamaForCausalLM

    torch.set_num_threads(1)  # its threads spin for each other when the cores are busy
    model = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    output = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = output.sequences[0, len(prompt) :]
    logits = torch.cat(output.logits)
    with torch.no_grad():
        as_stored = LlamaForCausalLM.from_pretrained(folder, dtype="auto")(output.sequences[:, :-1])
    half_error = (as_stored.logits[0, -TOKENS:] - logits).abs().max().item()
    np.savez(path, tokens=tokens.numpy(), logits=logits.numpy(), half_error=half_error)


def read_reference(folder, prompt, path):
    with np.load(path) as decoded:
        tokens, half_error = decoded["tokens"].tolist(), float(decoded["half_error"])
        return Reference(folder, prompt, tokens, decoded["logits"], half_error)


def generated_reference(made_once, name, prompt, dtype, shard_size="5GB", config=None):
    """With no config, the model has the real one's shape."""

    def make(folder):
        import torch

        from checkpoints import SMOLLM2_SHAPE, generate_checkpoint

        shape = config or SMOLLM2_SHAPE
        generate_checkpoint(folder / "model", getattr(torch, dtype), shard_size, **shape)
        decode_with_transformers(folder / "model", prompt, folder / "decoded.npz")

    folder = made_once(f"llama-{name}", make)
    return read_reference(folder / "model", prompt, folder / "decoded.npz")


def llama(folder, prompt, *options, check=succeed, **more):
    command = [BUILD / "galop", "generate", "--ids", folder]
    return check(*command, *options, stdin=" ".join(map(str, prompt)), **more)


def assert_agrees(reference, scratch, *options, **more):
    reports = ["--logits", scratch / "logits.npy", "--stats", scratch / "stats.json"]
    options = ["--tokens", TOKENS, "--ignore-eos", *reports, *options]
    result = llama(reference.folder, reference.prompt, *options, **more)
    tokens, logits = np.array(result.stdout.split(), int), np.load(scratch / "logits.npy")
    assert tokens.tolist() == logits.argmax(-1).tolist()
    # A near tie may go the other way in half precision. The logits after it are of another text.
    compared = 1 + np.cumprod(tokens == reference.tokens).sum()
    error = np.abs(logits - reference.logits)[:compared].max()
    print(f"largest difference in logits: {error:.1e}; transformers' {reference.half_error:.1e}")
    assert error < max(TOLERANCE, reference.half_error)
    stats = json.loads((scratch / "stats.json").read_text())
    assert stats["warm_growths"] == 0
    return stats


def assert_about_one_copy(reference, stats):
    assert stats["reserved_bytes"] < 1.2 * (reference.folder / "model.safetensors").stat().st_size


@pytest.fixture(scope="module")
def real(made_once):
    try:
        folder = fetch(DEFAULT_MODEL)
    except RefusalError as error:
        pytest.skip(str(error))
    if folder is None:
        pytest.skip("the Hugging Face hub cannot be reached")
    prompt = read_tokenizer(folder).encode("The three laws of motion are").ids
    made = made_once(
        "llama-real", lambda to: decode_with_transformers(folder, prompt, to / "x.npz")
    )
    return read_reference(folder, prompt, made / "x.npz")


@pytest.fixture(scope="module")
def generated(made_once):
    return generated_reference(made_once, "full", [504, 1296, 4201, 282, 5208, 359], "bfloat16")


LAYOUTS = [(1, 1), (2, 1), (3, 1), (4, 1), (4, 2)]


@pytest.mark.heavy
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("workers", "groups"), LAYOUTS)
def test_the_real_checkpoint(real, tmp_path, mode, workers, groups):
    options = ["--workers", workers, "--groups", groups, "--mode", mode]
    assert_about_one_copy(real, assert_agrees(real, tmp_path, *options))


@pytest.mark.heavy
@pytest.mark.parametrize(("mpi", "ranks", "groups"), [(MPIS[0], 3, 1), (MPIS[1], 4, 2)])
def test_the_real_checkpoint_across_two_hosts(real, tmp_path, mpi, ranks, groups):
    def on_two_hosts(*command, stdin):
        (tmp_path / "prompt").write_text(stdin)
        result = launch(f"two-hosts-{mpi}", ranks, *command, "--input", tmp_path / "prompt")
        assert result.returncode == 0, result.stderr
        return result

    assert_agrees(real, tmp_path, "--mode", "mpi", "--groups", groups, check=on_two_hosts)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("workers", "groups"), LAYOUTS)
def test_a_checkpoint_of_that_shape_on_a_gpu(generated, tmp_path, mode, workers, groups):
    options = ["--workers", workers, "--groups", groups, "--mode", mode, "--device", "cuda"]
    assert_about_one_copy(generated, assert_agrees(generated, tmp_path, *options))


SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_attention_heads": 4,
    "vocab_size": 211,
    "initializer_range": 0.2,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SHAPES = {
    "biases": ("float32", 7, 1, {"attention_bias": True, "mlp_bias": True}),
    "llama3-rope": ("float16", 3, 1, {"num_key_value_heads": 1, "rope_parameters": LLAMA3}),
    "wide-heads": ("bfloat16", 6, 3, {"num_key_value_heads": 2, "head_dim": 20}),
    "linear-rope": ("float32", 9, 1, {"rope_scaling": {"type": "linear", "factor": 3.0}}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_of_the_architecture(made_once, tmp_path, device, shape):
    dtype, workers, groups, config = SHAPES[shape]
    reference = generated_reference(made_once, shape, [5, 200, 17], dtype, "40KB", SMALL | config)
    assert (reference.folder / "model.safetensors.index.json").exists()
    assert_agrees(reference, tmp_path, "--workers", workers, "--groups", groups, "--device", device)


@pytest.fixture
def toy(tmp_path):
    return write_toy_checkpoint(tmp_path)


@pytest.mark.skipif(SANITIZED, reason="the sanitizer has its own allocator")
@pytest.mark.parametrize("mode", MODES)
def test_a_warm_token_allocates_nothing(toy, mode):
    counting = os.environ | {"LD_PRELOAD": str(BUILD / "tests" / "count_allocations.so")}
    short, long = (
        sorted(llama(toy, [1, 2], "--tokens", count, "--mode", mode, env=counting).stderr.split())
        for count in (10, 300)
    )
    assert "allocations" in short
    assert long == short


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_generation_stops_at_an_end_token(toy):
    tokens = llama(toy, [1, 2], "--tokens", 20).stdout.split()
    edit_config(toy, eos_token_id=[1000, int(tokens[3])])
    assert llama(toy, [1, 2]).stdout.split() == tokens[: tokens.index(tokens[3]) + 1]


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"model_type": "gpt2"}, 'only "llama"'),
        ({"rope_scaling": {"rope_type": "yarn"}}, '"yarn" is not supported'),
        ({"hidden_size": None}, '"hidden_size" must be'),
        ({"intermediate_size": 128}, "not the one in config.json"),
        ({"num_hidden_layers": 5}, "no tensor 'model.layers.4."),
        ({"max_position_embeddings": 10}, "do not fit"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(toy, changes, fragment):
    edit_config(toy, **changes)
    assert_refused(llama(toy, [1], check=run), fragment)


@pytest.mark.parametrize("mode", MODES)
def test_damaged_weights_are_refused(toy, mode):
    def refused(fragment, *options, **more):
        assert_refused(run(*GENERATE, "--model", toy, "--mode", mode, *options, **more), fragment)

    path = toy / "model.safetensors"
    refused("CUDA", "--device", "cuda", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    refused("the prompt is empty", "--prompt", "")
    weights = load_file(path)
    save_file(weights | {"model.norm.weight": weights["model.norm.weight"].astype("i1")}, path)
    refused("'model.norm.weight' is int8")
    os.truncate(path, path.stat().st_size // 2)
    refused("cut short")
    path.unlink()
    refused("no .safetensors file")


@pytest.mark.parametrize("device", DEVICES)
def test_make_run_with_no_hub_says_so_and_prints_only_text(tmp_path, device):
    prompt = 'It\'s $(5) "up" `here` #1'
    offline = {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_HOME": str(tmp_path), "MAKEFLAGS": ""}
    variables = [f"BUILD={BUILD}", f"PROMPT={prompt}", "TOKENS=9", f"DEVICE={device}"]
    result = succeed("make", "-s", "run", *variables, cwd=ROOT, env=os.environ | offline)
    assert "cannot be reached" in result.stderr
    assert "not language" in result.stderr
    assert result.stdout.startswith(prompt)
    assert len(result.stdout) == len(prompt) + 9 + 1
