"""Where PyTorch takes it for granted that a back end is written in C++."""

import inspect
import weakref
from typing import Any

import torch.distributed
from torch._C._dynamo import eval_frame


def hide_from_dynamo(root: type[object]) -> None:
    """Under a compiled model, Dynamo would compile every Python frame, even one that C++ calls.
    This bars it from the methods of a class and its subclasses, and from all that they call. Unlike
    `torch.compiler.disable`, it adds nothing to a call."""
    skip = eval_frame._FrameAction.SKIP
    for method in filter(inspect.isfunction, vars(root).values()):
        eval_frame.set_code_exec_strategy(
            method.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
    for subclass in root.__subclasses__():
        hide_from_dynamo(subclass)


def keep_work_of_join() -> None:
    """In a `join` context, DDP's reducer keeps a work object. It holds only the C++ half, which
    has no methods once the Python half is gone."""
    kept: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()
    hand_over = torch.distributed.Reducer._set_forward_pass_work_handle

    def keep_and_hand_over(reducer: object, work: object, *rest: Any) -> None:
        hand_over(reducer, work, *rest)
        kept[reducer] = work

    torch.distributed.Reducer._set_forward_pass_work_handle = keep_and_hand_over
