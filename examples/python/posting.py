"""One thread drives two ranks."""

import numpy as np

import galop

first, second = galop.Communicator.all(["cpu", "cpu"])
x, y = np.ones(3), np.zeros(3)

sent = first.isend(x, 1, tag=7)
received = second.irecv(y, None, tag=7)  # from any rank
received.wait()
sent.wait()

with galop.group():  # both start at its end, so neither call waits for the other
    first.allreduce(x)
    second.allreduce(y)
print(received.source, y)
