add_layer(bootstrap board.c bootstrap.c exchange.c hosts.c offer.c talk.c watch.c network/channel.c
          network/mpi.c network/network.c network/pump.c)
