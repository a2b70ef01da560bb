"""One call on a communicator, and the dense memory that it needs in place of PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from galop import Communicator, Request

# Several stand for their elements, one after another.
Tensors: TypeAlias = Tensor | Sequence[Tensor]


class Operation(NamedTuple):
    """A method of Communicator and its arguments. It is in place if `send` is `recv`."""

    name: str
    send: Tensors | None
    recv: Tensors | None
    keywords: dict[str, Any]


def transfer(kind: str, tensor: Tensor, peer: int | None, tag: int, is_posted: bool) -> Operation:
    """`kind` is "send" or "recv"."""
    name = f"i{kind}" if is_posted else kind
    if kind == "send":
        return Operation(name, tensor, None, {"to": peer, "tag": tag})
    return Operation(name, None, tensor, {"source": peer, "tag": tag})


def is_ready(tensor: Tensor) -> bool:
    """Whether its memory holds its elements as they are, in order."""
    return (
        type(tensor) is Tensor
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_neg() or tensor.is_conj())
    )


def _plain(tensor: Tensor, device: torch.device) -> Tensor:
    """The same memory, unknown to autograd, which no back end tells of its writes."""
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
        tensor = tensor.trigger_wait()
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else "sparse"
        raise NotImplementedError(f"the galop back end does not take {kind} tensors")
    if tensor._python_dispatch:
        raise NotImplementedError(f"the galop back end does not take a {type(tensor).__name__}")
    if tensor.device != device:
        raise ValueError(f"one call has tensors on both {device} and {tensor.device}")
    return tensor.data.as_subclass(Tensor)


class Batch:
    """Operations on one device. Making it checks and copies tensors, and starts nothing."""

    def __init__(self, operations: Sequence[Operation], device: torch.device) -> None:
        self._device = device
        self._copies: list[tuple[Tensor, Tensor]] = []  # to make once the operations are done
        self._calls = [(each.name, self._arrays(each), each.keywords) for each in operations]

    def start(self, comm: Communicator, **keywords: Any) -> list[Request]:
        """Gives the requests, if `keywords` ask for any."""
        calls = self._calls
        results = [getattr(comm, name)(*arrays, **own, **keywords) for name, arrays, own in calls]
        return [request for request in results if request is not None]

    def finish(self) -> bool:
        """Brings the results to the caller's tensors, and says whether that took any copy."""
        if not self._copies:
            return False
        with torch.inference_mode():  # in which any tensor may be written
            for tensor, elements in self._copies:
                tensor.copy_(elements.view(tensor.shape))
        return True

    def _arrays(self, operation: Operation) -> tuple[object, ...]:
        name, send, recv, _ = operation
        if send is None and recv is None:
            return ()
        if send is recv:
            array = self._dense(send, is_read=True, is_written=True)
            return array, array
        arrays = self._dense(send, is_read=True), self._dense(recv, is_written=True)
        if name in ("broadcast", "isend", "irecv", "send", "recv"):  # which take one
            return (arrays[0] or arrays[1],)
        return arrays

    def _dense(
        self, tensors: Tensors | None, is_read: bool = False, is_written: bool = False
    ) -> object:
        """A DLPack capsule of one dimension."""
        if tensors is None:
            return None
        if isinstance(tensors, Tensor) and is_ready(tensors) and tensors.device == self._device:
            return to_dlpack(tensors if tensors.dim() == 1 else tensors.view(-1))
        listed = [tensors] if isinstance(tensors, Tensor) else tensors
        parts = [_plain(tensor, self._device) for tensor in listed]
        if len(parts) == 1 and is_ready(parts[0]):
            return to_dlpack(parts[0].view(-1))
        if dtypes := {part.dtype for part in parts} - {parts[0].dtype}:
            raise ValueError(f"one list has tensors of both {parts[0].dtype} and {dtypes.pop()}")
        counts = [part.numel() for part in parts]
        whole = parts[0].new_empty(sum(counts))
        for part, elements in zip(parts, whole.split(counts), strict=True):
            if is_read:
                elements.view(part.shape).copy_(part)
            if is_written:
                self._copies.append((part, elements))
        return to_dlpack(whole)
