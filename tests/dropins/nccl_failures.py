"""PyTorch's own "nccl" back end shows Galop's errors. See run.py."""

import os

import pytest
import torch
import torch.distributed as dist


def ranks_that_disagree(device):
    os.environ |= {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
    group = dist.new_group()  # which reads those
    dist.all_reduce(torch.ones(1, device=device), group=group)
    with pytest.raises(RuntimeError, match=r"Galop: .*ranks disagree.*rank 1"):
        dist.all_reduce(torch.ones(4 + (dist.get_rank() == 1), device=device), group=group)
        torch.cuda.synchronize()
        dist.all_reduce(torch.ones(1, device=device), group=group)
    dist.distributed_c10d._abort_process_group()
