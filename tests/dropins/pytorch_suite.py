"""PyTorch's own tests of torch.distributed, from its wheel.

Most of them skip a back end that they do not know by name. So the suite is loaded as for Gloo, or
on a GPU as for NCCL, and then every group that it makes is one of the back end under test.
"""

import datetime
import functools
import os
import unittest

import torch
import torch.distributed as dist

# The tests that do not apply to Galop, by why.
LEFT_OUT = {
    "it uses sparse tensors": [
        "test_sparse_all_reduce_sum",
        "test_sparse_all_reduce_sum_cuda",
        "test_DistributedDataParallel_sparse_gradients",
    ],
}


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
    for reason, names in LEFT_OUT.items():
        if backend == "galop" and name in names:
            raise unittest.SkipTest(f"left out: {reason}")
    (folder / "barrier").mkdir(exist_ok=True)
    (folder / "test_dir").mkdir(exist_ok=True)
    os.environ["TEMP_DIR"] = str(folder)
    suite.INIT_METHOD = f"file://{folder}/second_store"
    test = case(name)
    test.rank, test.file_name = rank, str(folder / "store")
    if getattr(getattr(test, name), "__unittest_skip__", False):
        raise unittest.SkipTest(getattr(test, name).__unittest_skip_why__)
    _redirect_groups(backend)
    timeout = datetime.timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, 60))
    dist.init_process_group(backend, test.init_method, timeout, size, rank)
    assert dist.group.WORLD._get_backend_name() == backend
    test._barrier()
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
    dist.destroy_process_group()


@functools.cache
def load(backend, device, size):
    """Gives each test's name, and what its ranks run."""
    os.environ |= {"BACKEND": "nccl" if device == "cuda" else "gloo", "WORLD_SIZE": str(size)}
    os.environ["INIT_METHOD"] = "file://"
    from torch.testing._internal import common_distributed

    if device == "cuda":
        _share_one_gpu(common_distributed)
    from torch.testing._internal.distributed import distributed_test as suite

    assert not torch.cuda.is_initialized()
    suite.BACKEND = os.environ["BACKEND"] = backend
    for backends in common_distributed.DistTestCases.backend_feature.values():
        backends.add(backend)

    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        pass

    names = unittest.defaultTestLoader.getTestCaseNames(Case)
    return {name: functools.partial(_run, suite, Case, name, backend, size) for name in names}
