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

add_library(llama-config OBJECT llama/config.c)
target_link_libraries(llama-config PUBLIC galop jansson m)

add_library(llama-model MODULE llama/model.c llama/load.c llama/kernels_cpu.c)
set_target_properties(llama-model PROPERTIES PREFIX "")
target_link_libraries(llama-model PRIVATE llama-config)
target_compile_definitions(llama-model PRIVATE WITH_CUDA=${GALOP_WITH_CUDA})
# Lets the compiler vectorise dot products.
set_source_files_properties(
  llama/kernels_cpu.c PROPERTIES COMPILE_OPTIONS
  "-O3;-fassociative-math;-fno-signed-zeros;-fno-trapping-math;-fno-math-errno")
if(GALOP_WITH_CUDA)
  galop_embed_kernels(llama-model llama/kernels.cu llama_image)
endif()

add_executable(llama llama/main.c llama/options.c)
target_link_libraries(llama PRIVATE llama-config progress)
add_dependencies(llama llama-model galop-worker)
