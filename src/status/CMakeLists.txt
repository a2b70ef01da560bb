add_layer(status page.c)
