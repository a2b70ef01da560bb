"""The example engine, and Python on process workers that have a GPU."""

import sys

import pytest

import galop
from harness import BUILD, ROOT, succeed
from package import ENVIRONMENT

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_engine_gives_the_right_tokens_though_a_worker_is_killed(toy, device):
    from tokenizers import Tokenizer

    tokenizer, prompts = Tokenizer.from_file(str(toy / "tokenizer.json")), ["Once upon", "x = 1"]
    options = ["--workers=2", "--tokens=10", f"--device={device}"]
    options += [f"--prompt={prompt}" for prompt in prompts]
    result = succeed(
        sys.executable, ROOT / "examples/python/engine.py", toy, *options, env=ENVIRONMENT
    )
    assert "worker 1" in result.stderr and "signal 9" in result.stderr
    assert result.stdout.endswith("the same tokens, with 1 worker replaced\n")
    for prompt in prompts:
        ids = " ".join(map(str, tokenizer.encode(prompt).ids))
        expected = succeed(BUILD / "galop", "generate", "--ids", toy, "--tokens=10", stdin=ids)
        text = tokenizer.decode(list(map(int, expected.stdout.split())))
        assert f"\n{prompt}{text}\n" in result.stdout


@pytest.mark.gpu
def test_tensors_of_a_gpu_arrive_on_the_workers_and_come_back_on_the_cpu():
    import torch

    def double(request):
        assert request["gpu"].is_cuda and request["cpu"].is_cpu
        return {"twice": 2 * request["gpu"]}

    x = torch.arange(6.0).reshape(2, 3)
    with galop.Session(2, mode="process", device="cuda") as session:
        reply = session.put(double)({"gpu": x.cuda().T, "cpu": x}).get(1)
        assert torch.equal(reply["twice"], 2 * x.T)
        column = session.put(lambda x: x[:, 1])(x.cuda()).get(1)
        assert torch.from_dlpack(column).tolist() == [1, 4]
        for array in [x.cuda(), x.numpy().T]:
            total = session.function("allreduce_sum")(session.put(array))
            assert session.put(lambda x: x.device)(total).get() == "cuda:0"
            assert torch.from_dlpack(total.get()).sum() == 30
