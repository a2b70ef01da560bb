"""What PyTorch and transformers build on a group gives the unsplit results. See run.py."""

import copy

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import pipelining
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, parallel
from torch.testing import assert_close

import galop.torch
from calls import only_on, place

WIDTH = 12  # which 2, 3 and 4 ranks divide


def _model_and_batch(device, layers=2):
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)]
    return nn.Sequential(*layers).to(device), torch.randn(WIDTH, WIDTH, device=device)


def _mesh(device):
    return dist.init_device_mesh(device.type, (dist.get_world_size(),))


def _train(model, batch):
    for _ in range(3):
        model(batch).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= weight.grad
                weight.grad = None
    return [x.full_tensor() if isinstance(x, DTensor) else x for x in model.parameters()]


def ddp(device):
    rank, size = place()
    model, batch = _model_and_batch(device)
    wanted = _train(copy.deepcopy(model), batch)
    nn.init.constant_(model[0][0].bias, 9) if rank else None  # DDP starts from rank 0's
    split = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.0005)
    assert_close(_train(split, batch.chunk(size)[rank]), wanted)


def ddp_with_uneven_inputs(device):
    """A rank that has run out of batches adds no gradient, and is not counted."""
    rank, _ = place()
    split = nn.parallel.DistributedDataParallel(nn.Linear(2, 1, bias=False).to(device))
    with split.join(divide_by_initial_world_size=False):
        for _ in range(2 + rank):
            split.zero_grad()
            split(torch.full((1, 2), 6.0, device=device)).sum().backward()
            assert split.module.weight.grad.tolist() == [[6, 6]]


def ddp_compiled(device):
    """Dynamo sees every Python frame under a compiled model, but must leave the back end's."""
    rank, size = place()
    model, batch = _model_and_batch(device)
    wanted = _train(copy.deepcopy(model), batch)
    split = torch.compile(nn.parallel.DistributedDataParallel(model), backend="aot_eager")
    assert_close(_train(split, batch.chunk(size)[rank]), wanted)
    seen = [x().co_filename for x in torch._dynamo.convert_frame.input_codes.seen if x()]
    assert not [name for name in seen if name.startswith(galop.__path__[0])]


def fsdp2(device):
    rank, size = place()
    model, batch = _model_and_batch(device)
    wanted, mesh = _train(copy.deepcopy(model), batch), _mesh(device)
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    assert_close(_train(model, batch.chunk(size)[rank]), wanted)


def dtensor(device):
    model, batch = _model_and_batch(device)
    wanted, mesh = _train(copy.deepcopy(model), batch), _mesh(device)
    plan = {"0.0": parallel.ColwiseParallel(), "1.0": parallel.RowwiseParallel()}
    assert_close(_train(parallel.parallelize_module(model, mesh, plan), batch), wanted)
    by_columns = distribute_tensor(batch, mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
    assert_close(by_columns.full_tensor(), batch)


def pipeline(device):
    rank, size = place()
    model, batch = _model_and_batch(device, size)
    whole, loss = copy.deepcopy(model), nn.MSELoss()
    loss(whole(batch), -batch).backward()
    stage = pipelining.PipelineStage(model[rank], rank, size, device)
    schedule = pipelining.Schedule1F1B(stage, 4, loss)
    schedule.step(*[batch] * (rank == 0), target=-batch if rank == size - 1 else None)
    assert_close(model[rank][0].weight.grad, whole[rank][0].weight.grad)


def _check_compiled(device, compiler):
    rank, size = place()
    group = dist.group.WORLD

    def collectives(x):
        total = functional.all_reduce(x + rank, "sum", group)
        part = functional.reduce_scatter_tensor(total, "sum", 0, group)
        whole = functional.all_gather_tensor(part * 2, 0, group)
        swapped = functional.all_to_all_single(whole, None, None, group)
        dist.all_reduce(swapped, group=group)
        return swapped + 1

    x = torch.arange(float(size), device=device)
    total = (size * x + sum(range(size))).sum()
    got = torch.compile(collectives, fullgraph=True, backend=compiler)(x)
    assert got.tolist() == [2 * size * total.item() + 1] * size


def traced_and_compiled(device):
    _check_compiled(device, "aot_eager")


def compiled_by_inductor(device):
    _check_compiled(device, "inductor")


def a_communicator_in_compiled_code(device):
    only_on(device, "cpu")
    with galop.torch.communicator() as comm:

        def double_and_sum(x):
            comm.allreduce(y := 2 * x)
            return y + 1

        assert torch.compile(double_and_sum, backend="eager")(torch.ones(1)) == 2 * comm.size + 1
        torch._dynamo.reset()
        try:
            torch.compile(double_and_sum, backend="eager", fullgraph=True)(torch.ones(1))
        except torch._dynamo.exc.Unsupported as error:
            assert 'init_process_group("galop")' in str(error)
        else:
            raise AssertionError("it was traced")
