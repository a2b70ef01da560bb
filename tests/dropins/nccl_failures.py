"""PyTorch's own "nccl" back end shows Galop's errors. See run.py."""

import os

import pytest
import torch
import torch.distributed as dist

os.environ |= {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}


def ranks_that_disagree(device):
    dist.all_reduce(torch.ones(1, device=device))
    with pytest.raises(RuntimeError, match=r"Galop: .*ranks disagree.*rank 1"):
        dist.all_reduce(torch.ones(4 + (dist.get_rank() == 1), device=device))
        torch.cuda.synchronize()
        dist.all_reduce(torch.ones(1, device=device))
    dist.distributed_c10d._abort_process_group()
