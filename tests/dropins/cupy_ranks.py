"""CuPy's NCCL calls, from one thread that drives all ranks on GPU 0."""

import sys

import cupy
from cupy.cuda import nccl

size = int(sys.argv[1])
comms = nccl.NcclCommunicator.initAll([0] * size)
streams = [cupy.cuda.Stream() for _ in comms]
arrays = [cupy.arange(1 << 20, dtype="float32") + rank for rank in range(size)]
wanted = sum(arrays)
cupy.cuda.Device().synchronize()
nccl.groupStart()
for comm, stream, x in zip(comms, streams, arrays, strict=True):
    comm.allReduce(x.data.ptr, x.data.ptr, x.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
nccl.groupEnd()
for comm, stream, x in zip(comms, streams, arrays, strict=True):
    stream.synchronize()
    comm.check_async_error()
    assert (x == wanted).all()
for comm in comms:
    comm.destroy()
