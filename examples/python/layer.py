"""layer.py MODEL.so: three workers multiply w.npy by x.npy, each with its own columns."""

import sys

import numpy as np

import galop

with galop.Session(3, mode="process") as session:
    model = session.load(sys.argv[1])
    open_weights, read_weight = session.function("open_weights"), session.function("read_weight")
    w = read_weight(open_weights("w.npy"), None, 1)  # each worker reads its own columns
    x = read_weight(open_weights("x.npy"), None, 0)
    matvec, allreduce = model.function("matvec"), session.function("allreduce_sum")

    @session.program  # recorded once, and replayed by one command
    def layer(x: galop.Ref) -> galop.Ref:
        return allreduce(matvec(w, x))

    with galop.trace("trace.json", session):
        print(np.from_dlpack(layer(x).get()))

    layer("no tensor")  # returns at once
    try:
        session.sync()
    except galop.Error as error:
        if error.code == galop.Code.PEER_LOST:
            raise
        print(error, file=sys.stderr)
        session.recover()
