add_executable(first first/first.c)
target_link_libraries(first PRIVATE galop)

add_subdirectory(manual)

add_executable(tvm-mlp tvm/run.c)
target_link_libraries(tvm-mlp PRIVATE galop)
add_dependencies(tvm-mlp galop-tvm)

if(GALOP_WITH_CUDA)
  add_library(custom-allreduce MODULE custom_allreduce/module.c)
  set_target_properties(custom-allreduce PROPERTIES PREFIX "")
  target_link_libraries(custom-allreduce PRIVATE galop)
  galop_embed_kernels(custom-allreduce custom_allreduce/kernel.cu kernel_image)
endif()
