"""Tensors on several GPUs, under the stand-in driver."""

from harness import stand_in, succeed
from package import ENVIRONMENT, script

SETUP = """
    import contextlib, ctypes, sys, time, types
    import numpy as np
    import galop

    driver = ctypes.CDLL("libcuda.so.1")
    nap = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(0.1))

    def fill_late(tensor, byte):
        context, stream = ctypes.c_void_p(), ctypes.c_void_p(tensor.stream.handle)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), tensor.__dlpack_device__()[1])
        driver.cuCtxSetCurrent(context)
        assert driver.cuLaunchHostFunc(stream, nap, None) == 0
        address, size = ctypes.c_uint64(tensor.address), ctypes.c_size_t(tensor.nbytes)
        assert driver.cuMemsetD8Async(address, byte, size, stream) == 0
"""


def output_of(text):
    environment = stand_in(2) | {"PYTHONPATH": ENVIRONMENT["PYTHONPATH"]}
    return succeed(*script(SETUP + text), env=environment).stdout.split()


def test_a_copy_to_another_gpu_waits_for_the_producer():
    assert output_of("""
    for byte, stream in enumerate([None, galop.Stream("cuda:0")], 1):
        x = galop.empty(8, "uint8", "cuda:0", stream=stream)
        fill_late(x, byte)
        print(np.from_dlpack(x.copy("cuda:1").copy("cpu")).sum())
    """) == ["8", "16"]


def test_a_pytorch_tensor_is_exported_under_its_own_gpu():
    """PyTorch does not run on the stand-in, so a model of its rule takes its place."""
    assert output_of("""
    current = [0]

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    class Tensor:
        is_cuda, held = True, galop.empty(8, "uint8", "cuda:1")
        is_neg = is_conj = lambda self: False
        get_device, __dlpack_device__ = lambda self: 1, lambda self: (2, 1)

        def __dlpack__(self, **options):
            if current[-1] != 1:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return self.held.__dlpack__(**options)

    space = types.SimpleNamespace
    cuda = space(device=device, current_device=lambda: current[-1], is_initialized=bool,
                 current_stream=lambda gpu: space(cuda_stream=0))
    sys.modules["torch"] = space(Tensor=Tensor, cuda=cuda)
    print(galop.from_dlpack(Tensor()).device, current[-1])
    """) == ["cuda:1", "0"]
