"""The real SmolLM2, in the folder that GALOP_TEST_MODEL names, gives its unsplit logits."""

import os

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.testing import assert_close
from transformers import LlamaForCausalLM


def under_tp_plan(device):
    """Its 3 key-value heads need 3 ranks."""
    folder, load = os.environ["GALOP_TEST_MODEL"], LlamaForCausalLM.from_pretrained
    ids = torch.tensor([[504, 3575, 282, 4649, 314]], device=device)
    split = load(folder, dtype=torch.float32, tp_plan="auto")
    weight = split.model.layers[0].mlp.up_proj.weight
    assert len(weight.to_local() if isinstance(weight, DTensor) else weight) == 1536 // 3
    with torch.no_grad():
        got = split(ids).logits
        if dist.get_rank() == 0:
            wanted = load(folder, dtype=torch.float32).to(device)(ids).logits
            assert_close(got, wanted, atol=1e-3, rtol=1e-4)
