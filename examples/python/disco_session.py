"""A program for TVM's Disco, with only its import changed."""

import numpy as np

from galop import disco  # was: from tvm.runtime import disco

session = disco.ProcessSession(num_workers=2)
session.init_ccl("nccl", 0, 1)
x = session.scatter(np.array([[1, 2], [3, 4]], np.float32))
session.allreduce(x, x)
print(x.debug_get_from_remote(1).numpy())  # [4. 6.]
session.shutdown()
