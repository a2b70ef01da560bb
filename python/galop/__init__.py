"""Galop runs compiled tensor programs across many workers, on CPUs or NVIDIA GPUs."""

from galop._comm import Bootstrap, Choice, Communicator
from galop._core import Object
from galop._core import version as __version__
from galop._device import Device, Stream, device_count
from galop._error import Code, Error
from galop._function import Function, register
from galop._memory import MemoryStats, Resource, default_resource, set_default_resource
from galop._module import Kernel, Module
from galop._ref import Ref
from galop._request import Group, Request, group
from galop._session import Session
from galop._tensor import Array, DType, Tensor, empty, from_dlpack, open_ticket
from galop._trace import trace
from galop._values import AsIs
from galop._weights import WeightInfo, Weights, split
from galop._worker import Worker, current_worker, progress

__all__ = [
    "Array",
    "AsIs",
    "Bootstrap",
    "Choice",
    "Code",
    "Communicator",
    "DType",
    "Device",
    "Error",
    "Function",
    "Group",
    "Kernel",
    "MemoryStats",
    "Module",
    "Object",
    "Ref",
    "Request",
    "Resource",
    "Session",
    "Stream",
    "Tensor",
    "WeightInfo",
    "Weights",
    "Worker",
    "__version__",
    "current_worker",
    "default_resource",
    "device_count",
    "empty",
    "from_dlpack",
    "group",
    "open_ticket",
    "progress",
    "register",
    "set_default_resource",
    "split",
    "trace",
]
