add_layer(tensor dlpack.c dtype.c tensor.c ticket_open.c ticket_share.c)
