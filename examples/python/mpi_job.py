"""mpirun -n 3 python mpi_job.py: a session, and then a communicator, of the job's ranks."""

import numpy as np

import galop

if session := galop.Session.mpi():  # the other ranks serve here, and then get None
    with session:
        print(session.function("world_size")().get(), "workers")

with galop.Communicator(galop.Bootstrap.mpi()) as comm:  # every rank runs this
    x = np.array([comm.rank])
    comm.allreduce(x)
    if comm.rank == 0:
        print("their ranks add up to", x[0])
