add_layer(weights catalog.c folder.c foreign.c npy.c open.c record.c safetensors.c slice.c tensor_cache.c)
