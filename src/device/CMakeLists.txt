add_layer(device asleep.c cpu.c device.c graph.c stream.c sync.c
          WITH_CUDA cuda.c cuda_copy.c cuda_driver.c cuda_extras.c cuda_pages.c nvlink.c)
