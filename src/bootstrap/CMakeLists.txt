add_layer(bootstrap bootstrap.c exchange.c hosts.c memfd_handle.c net_exchange.c wait.c)
