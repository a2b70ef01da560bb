add_layer(memory adaptor.c backup.c counting.c default.c heap.c import.c log.c plain.c resource.c
          retry.c shared_pages.c tracker.c
          pool/arena.c pool/growth.c pool/hold.c pool/mapping.c pool/pin.c pool/pool.c pool/shrink.c
          pool/sleep.c pool/upstream.c
          WITH_CUDA driver_frees.c driver_pool.c
          WITHOUT_CUDA driver_pool_absent.c)
