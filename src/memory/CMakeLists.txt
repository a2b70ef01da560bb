add_layer(memory adaptor.c counting.c default.c heap.c log.c plain.c resource.c retry.c tracker.c
          pool/arena.c pool/growth.c pool/hold.c pool/mapping.c pool/pool.c pool/shrink.c
          pool/upstream.c
          WITH_CUDA driver_frees.c driver_pool.c
          WITHOUT_CUDA driver_pool_absent.c)
