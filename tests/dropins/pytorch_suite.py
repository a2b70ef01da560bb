"""PyTorch's own tests of torch.distributed, from its wheel.

Most of them skip a back end that they do not know by name. So the one under test poses as one that
they know, and every group that they make is one of its own.
"""

import datetime
import functools
import os
import unittest

import torch
import torch.distributed as dist

LEFT_OUT = {
    "test_sparse_all_reduce_sum": "sparse tensors",
    "test_sparse_all_reduce_sum_cuda": "sparse tensors",
    "test_DistributedDataParallel_sparse_gradients": "sparse tensors",
}
LEFT_OUT_ON_GPU = {
    "test_nccl_high_priority_stream": "it makes NCCL's process group itself",
    "test_ddp_profiling_execution_trace": "it reads NCCL's own records",
    "test_ddp_profiling_torch_profiler": "it reads NCCL's own records",
    "test_monitored_barrier_allreduce_hang": "it expects NCCL's own words",
    "test_monitored_barrier_allreduce_hang_wait_all_ranks": "it expects NCCL's own words",
    "test_ddp_device": "it needs a GPU for each rank",
    "test_ddp_logging_data_gpu": "it needs a GPU for each rank",
    "test_ddp_hook_parity_allreduce_process_group": "it needs a GPU for each rank",
}
if torch.__version__ < "2.16":
    for ending in ["failure_order", "gloo", "gloo_subgroup", "wait_all_ranks"]:
        LEFT_OUT[f"test_monitored_barrier_{ending}"] = "this PyTorch keeps that call for Gloo"


class _Alias(str):
    """A back end's name that also equals the one that it poses as."""

    def __eq__(self, other):
        return other in (str(self), os.environ["BACKEND"])

    def __ne__(self, other):
        return not self == other

    __hash__ = str.__hash__


def _first_gpu(device):
    is_gpu = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return torch.device("cuda:0") if is_gpu or type(device) is int else device


class _OnFirstGpu(torch.overrides.TorchFunctionMode):
    """Most tests put rank r's tensors on GPU r."""

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if "device" in keywords:
            keywords["device"] = _first_gpu(keywords["device"])
        if function in (torch.Tensor.cuda, torch.Tensor.to) and len(arguments) > 1:
            arguments = (arguments[0], _first_gpu(arguments[1]), *arguments[2:])
        return function(*arguments, **keywords)


def _keep_to_first_gpu():
    def on_first(function):
        return lambda device=None: function(0)

    for name in ["set_device", "synchronize", "current_stream", "default_stream"]:
        setattr(torch.cuda, name, on_first(getattr(torch.cuda, name)))
    ddp = torch.nn.parallel.DistributedDataParallel
    make = ddp.__init__

    def make_on_first(self, module, device_ids=None, output_device=None, *rest, **keywords):
        make(self, module, device_ids and [0] * len(device_ids), None, *rest, **keywords)

    ddp.__init__ = make_on_first
    _OnFirstGpu().__enter__()


def _share_one_gpu(common):
    common.skip_if_no_gpu = lambda test: test
    common.skip_if_lt_x_gpu = lambda *_, **__: lambda test: test
    common.init_multigpu_helper = lambda size, _: {rank: [0] for rank in range(size)}


def _redirect_groups(backend):
    make = dist.distributed_c10d._new_process_group_helper

    def make_ours(size, rank, ranks, _, *rest, **keywords):
        return make(size, rank, ranks, backend, *rest, **keywords)

    dist.distributed_c10d._new_process_group_helper = make_ours


def _run(suite, case, name, backend, size, rank, folder):
    (folder / "barrier").mkdir(exist_ok=True)
    (folder / "test_dir").mkdir(exist_ok=True)
    os.environ["TEMP_DIR"] = str(folder)
    suite.INIT_METHOD = f"file://{folder}/second_store"
    if name == "test_DistributedDataParallel":
        suite.INIT_METHOD = "env://"  # or it reloads a static graph, which fails on any back end
    test = case(name)
    test.rank, test.file_name = rank, str(folder / "store")
    _redirect_groups(backend)
    timeout = datetime.timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, 60))
    dist.init_process_group(backend, test.init_method, timeout, size, rank)
    assert dist.group.WORLD._get_backend_name() == backend
    test._barrier()
    torch.manual_seed(0)  # as the suite's own runner does
    if os.environ["BACKEND"] == "nccl" and rank:
        _keep_to_first_gpu()
    try:
        getattr(test, name)()
    except SystemExit as error:
        reasons = {skip.exit_code: skip.message for skip in suite.TEST_SKIPS.values()}
        raise unittest.SkipTest(reasons[error.code]) from None
    except (RuntimeError, AssertionError) as error:
        if "invalid device ordinal" in str(error).lower() or "Invalid device id" in str(error):
            raise unittest.SkipTest("it needs a GPU for each rank") from None
        raise
    test._barrier()
    if name != "test_ddp_model_diff_shape_across_ranks":  # whose rank 0 is left in a broadcast
        dist.destroy_process_group()


def _why_skip(test, backend):
    if backend == "galop" and (reason := LEFT_OUT.get(test.__name__)):
        return f"left out: {reason}"
    return getattr(test, "__unittest_skip_why__", None) or getattr(test, "_skipped_reason", None)


@functools.cache
def load(backend, pose, device, size):
    """Gives each test's name, and what its ranks run or why it is skipped."""
    os.environ |= {"BACKEND": pose, "WORLD_SIZE": str(size)}
    os.environ["INIT_METHOD"] = "file://"
    from torch.testing._internal import common_distributed

    if size > 2:  # those tests ask for 8 ranks, and need 3
        common_distributed.skip_if_small_worldsize = lambda test: test
    if device == "cuda":
        _share_one_gpu(common_distributed)
        LEFT_OUT.update(LEFT_OUT_ON_GPU)
    from torch.testing._internal.distributed import distributed_test as suite

    assert not torch.cuda.is_initialized()
    suite.BACKEND = _Alias(backend)
    for backends in common_distributed.DistTestCases.backend_feature.values():
        backends.add(backend)

    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        pass

    names = unittest.defaultTestLoader.getTestCaseNames(Case)
    return {
        name: _why_skip(getattr(Case, name), backend)
        or functools.partial(_run, suite, Case, name, backend, size)
        for name in names
    }
