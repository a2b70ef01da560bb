"""`galop generate` against transformers: on a real checkpoint, and on generated ones."""

import json
import os
import random
import sys

import numpy as np
import pytest
from random_models import NEW_TOKENS, write_model
from reference import TOLERANCE, Reference, generate, write_reference
from safetensors.numpy import load_file, save_file

from harness import (
    BUILD,
    DEVICES,
    MODES,
    MPIS,
    PROBE,
    ROOT,
    assert_refused,
    find_package,
    gpu_arch,
    launch,
    run,
    succeed,
    without_torch,
)
from hosts import Hosts

TOKENS = 32
PROMPT = [504, 1296, 4201, 282, 5208, 359]  # "The three laws of motion are"
LAYOUTS = [(1, 1), (2, 1), (3, 1), (4, 1), (4, 2)]
SEEDS = 420 if os.environ.get("GALOP_TEST_FULL") else 28  # 28 pair each family with each RoPE


@pytest.fixture(scope="module")
def real(made_once, real_checkpoint):
    def make(folder):
        write_reference(real_checkpoint, "bfloat16", PROMPT, TOKENS, folder / "x.npz")

    return Reference(real_checkpoint, made_once("generate-real", make) / "x.npz")


@pytest.fixture(scope="module")
def of_the_real_shape(made_once):
    def make(folder):
        import torch

        from checkpoints import SMOLLM2_SHAPE, generate_checkpoint

        generate_checkpoint(folder, torch.bfloat16, **SMOLLM2_SHAPE)
        write_reference(folder, "bfloat16", PROMPT, TOKENS, folder / "x.npz")

    folder = made_once("generate-full", make)
    return Reference(folder, folder / "x.npz")


def assert_agrees_and_holds_one_copy(reference, scratch, *options):
    held = reference.assert_agrees(scratch, *options)["reserved_bytes"]
    assert held < 1.2 * (reference.folder / "model.safetensors").stat().st_size


@pytest.mark.heavy
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("workers", "groups"), LAYOUTS)
def test_the_real_checkpoint(real, tmp_path, mode, workers, groups):
    options = ["--workers", workers, "--groups", groups, "--mode", mode]
    assert_agrees_and_holds_one_copy(real, tmp_path, *options)


@pytest.mark.heavy
@pytest.mark.parametrize(("mpi", "ranks", "groups"), [(MPIS[0], 3, 1), (MPIS[1], 4, 2)])
def test_the_real_checkpoint_across_two_hosts(real, tmp_path, mpi, ranks, groups):
    def on_two_hosts(*command, stdin):
        (tmp_path / "prompt").write_text(stdin)
        result = launch(f"two-hosts-{mpi}", ranks, *command, "--input", tmp_path / "prompt")
        assert result.returncode == 0, result.stderr
        return result

    real.assert_agrees(tmp_path, "--mode", "mpi", "--groups", groups, check=on_two_hosts)


@pytest.mark.heavy
def test_the_real_checkpoint_with_a_stage_on_each_of_two_hosts(real, tmp_path, monkeypatch):
    monkeypatch.setenv("GALOP_SECRET", "a secret of this test")
    address = "10.0.0.1:29400"

    def on_two_hosts(*command, stdin):
        with Hosts(2) as hosts:
            for host in range(2):
                hosts.start(host, BUILD / "galop", "worker", address, "--workers", host + 1)
            result = succeed(*hosts.on(0), *command, stdin=stdin)
            assert hosts.bytes_sent(1) > 0
            return result

    options = ["--listen", address, "--workers", 4, "--groups", 2]
    real.assert_agrees(tmp_path, *options, check=on_two_hosts)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("workers", "groups"), LAYOUTS)
def test_a_checkpoint_of_that_shape_on_a_gpu(of_the_real_shape, tmp_path, mode, workers, groups):
    options = ["--workers", workers, "--groups", groups, "--mode", mode, "--device", "cuda"]
    assert_agrees_and_holds_one_copy(of_the_real_shape, tmp_path, *options)


def compile_library(made_once, checkpoint, *arch):
    """For 3 shards in 2 stages. It reads the prompt in two chunks."""
    if not find_package("tvm"):
        pytest.skip("needs TVM: run `scripts/setup.sh tvm`")

    def make(folder):
        command = [
            sys.executable,
            ROOT / "examples/tvm/compile_llama.py",
            checkpoint,
            folder / "llama.so",
        ]
        succeed(*command, "--shards=3", "--stages=2", "--chunk=4", *arch, env=without_torch(folder))

    return made_once(f"generate-library{len(arch)}", make) / "llama.so"


@pytest.mark.heavy
def test_the_real_checkpoint_in_a_compiled_library(made_once, real, tmp_path):
    library = ["--library", compile_library(made_once, real.folder)]
    real.assert_agrees(tmp_path, *library, "--mode=process")
    expected = np.load(real.path)["logits"]
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, rtol=0, atol=TOLERANCE)

    # With MLC-LLM's settings. The second prompt shares its start with what the cache then holds.
    tokens = expected.argmax(-1).tolist()
    settings = {"vocab_size": expected.shape[1], "conv_template": {"stop_token_ids": [tokens[2]]}}
    (tmp_path / "mlc-chat-config.json").write_text(json.dumps(settings))
    (tmp_path / "model.safetensors").symlink_to(real.folder / "model.safetensors")
    turns = [*PROMPT, tokens[0], "\n", *PROMPT]
    lines = generate(tmp_path, turns, *library, "--turns", "--tokens=9").stdout.splitlines()
    assert [int(line) for line in lines if line.isdigit()] == tokens[1:3] + tokens[:3]
    assert json.loads(lines[-1])["prompt_tokens"] == 1

    refused = generate(tmp_path, PROMPT, *library, "--workers=2", check=run)
    assert_refused(refused, "compiled for --workers 6 --groups 2")
    refused = generate(tmp_path, PROMPT, *library, "--tokens=9000", check=run)
    assert_refused(refused, "8192 positions", "context_window_size")
    assert_refused(generate(tmp_path, PROMPT, "--library", PROBE, check=run), "TVM did not build")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_a_compiled_library_on_a_gpu(made_once, of_the_real_shape, tmp_path, monkeypatch, mode):
    library = ROOT / ".deps/tvm/models/llama.so"  # by `make offline-deps`, for a host without TVM
    if library.exists() and not find_package("tvm"):
        monkeypatch.setenv("GALOP_TVM", str(library.parents[1]))
    else:
        library = compile_library(made_once, of_the_real_shape.folder, "--arch", gpu_arch())
    options = ["--library", library, "--device=cuda", "--mode", mode]
    of_the_real_shape.assert_agrees(tmp_path, *options, may_grow=True)

    # Each page of the cache gets a new graph, whose memory must replace that of the one before.
    turns, more = [*PROMPT, "\n", *PROMPT[::-1]], ["--turns", "--tokens=70", "--ignore-eos"]
    lines = generate(of_the_real_shape.folder, turns, *options, *more).stdout.splitlines()
    first, second = (json.loads(x)["reserved_bytes"] for x in lines if x.startswith("{"))
    assert first == second


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_model(made_once, tmp_path, device, seed):
    def make(folder):
        write_reference(folder, *write_model(folder, seed), NEW_TOKENS, folder / "x.npz")

    folder = made_once(f"generate-random-{seed}", make)
    print((folder / "config.json").read_text())
    workers, groups = random.Random(seed).choice([*LAYOUTS, (2, 2), (6, 2), (7, 1), (9, 1)])
    options = ["--workers", workers, "--groups", groups, "--device", device]
    Reference(folder, folder / "x.npz").assert_agrees(tmp_path, *options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("workers", "groups"), [(1, 1), (3, 1), (4, 2)])
@pytest.mark.parametrize(
    ("name", "value", "dtype"),
    [
        ("lm_head.weight", np.nan, "f4"),  # in one logit, of the last worker
        ("lm_head.weight", -np.inf, "f2"),
        ("model.layers.1.mlp.down_proj.weight", np.nan, "f2"),
        ("model.layers.0.self_attn.k_proj.weight", np.nan, "f4"),
    ],
)
def test_a_logit_that_is_not_finite_is_an_error(toy, device, workers, groups, name, value, dtype):
    path = toy / "model.safetensors"
    weights = {key: tensor.astype(dtype) for key, tensor in load_file(path).items()}
    weights[name][-2, 5] = value
    save_file(weights, path)
    options = ["--workers", workers, "--groups", groups, "--device", device]
    assert_refused(generate(toy, [1, 2, 3], *options, check=run), "is not finite")
