"""torch.multiprocessing, with tickets in the place of CUDA's IPC handles, which cannot name mapped
memory. The receiver needs Galop installed, and may have any allocator."""

from typing import Any

import torch
from torch.multiprocessing import reductions

import galop
from galop.torch._allocator.server import replace, server_of

_pytorchs_rebuild: Any = reductions.rebuild_cuda_tensor
_pytorchs_owns_block: Any = getattr(torch._C, "_has_Standard_Deleter", None)


class _Ticket(bytes):
    __slots__ = ()


def _ticket_for(storage: Any) -> bytes:
    if _pytorchs_owns_block(storage._cdata):
        stream = torch.cuda.current_stream(storage.device).cuda_stream
        return server_of(storage.device.index).share(storage.data_ptr(), storage.nbytes(), stream)
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return galop.from_dlpack(whole).share(keep=True)


def _share(storage: Any) -> tuple[object, ...]:
    """As UntypedStorage._share_cuda_. The last four are of PyTorch's counting and ordering."""
    ticket = _Ticket(_ticket_for(storage) if storage.nbytes() else b"")
    return storage.device.index, ticket, storage.nbytes(), 0, None, 0, None, False


def rebuild_cuda_tensor(*fields: Any) -> torch.Tensor:
    """Takes the same fields as PyTorch's, since engines rewrite the GPU's number among them."""
    kind, shape, strides, offset, _, dtype, gpu, ticket, size, _, requires_grad, *_ = fields
    if not isinstance(ticket, _Ticket):
        tensor: torch.Tensor = _pytorchs_rebuild(*fields)
        return tensor
    tensor = torch.empty(0, dtype=dtype, device=torch.device("cuda", gpu))
    storage = tensor.untyped_storage()
    if size:
        stream = galop.Stream.borrow(torch.cuda.current_stream(gpu).cuda_stream, f"cuda:{gpu}")
        storage = torch.from_dlpack(galop.open_ticket(ticket, stream=stream)).untyped_storage()
    tensor.set_(storage, offset, shape, strides)
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def install() -> None:
    replace(torch.UntypedStorage, _share_cuda_=_share)
    replace(reductions, rebuild_cuda_tensor=rebuild_cuda_tensor)
