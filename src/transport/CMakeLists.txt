add_layer(transport channel.c mpi.c network.c progress.c ucx.c)
