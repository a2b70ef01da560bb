"""What PyTorch calls as it is imported, wherever Galop is installed. It only gives the name."""

from typing import Any

import torch.distributed


def _create_group(options: Any, _: object) -> object:
    from galop.torch._backend import create_group

    return create_group(options)


def register() -> None:
    if torch.distributed.is_available():
        torch.distributed.Backend.register_backend(
            "galop", _create_group, extended_api=True, devices=["cpu", "cuda"]
        )
