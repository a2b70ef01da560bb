add_layer(base error.c file.c function.c host.c installed.c json.c log.c object.c python_sites.c region.c
          registry.c sized.c symbols.c text.c trace.c unpack.c value.c wait.c)
