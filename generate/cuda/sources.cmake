if(GALOP_WITH_CUDA)
  target_sources(galop-generate PRIVATE cuda/backend.c cuda/cublas.c cuda/decode.c cuda/prompt.c)
  galop_embed_kernels(galop-generate cuda/kernels.cu generate_image)
  # For cuBLAS, which a toolkit and the wheels both keep near nvcc.
  set_property(TARGET galop-generate APPEND PROPERTY BUILD_RPATH ${nvcc_folder}/../lib64
                                                                 ${nvcc_folder}/../lib)
else()
  target_sources(galop-generate PRIVATE cuda/absent.c)
endif()
