add_layer(bootstrap bootstrap.c circle.c exchange.c failure.c hosts.c memfd_handle.c
          net_exchange.c rendezvous.c store.c subset.c token.c wait.c)
