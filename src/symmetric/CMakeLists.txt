add_layer(symmetric buffer.c heap.c leases.c segments.c
          WITH_CUDA cuda_part.c cuda_symmetric.c)
