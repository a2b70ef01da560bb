# Sets GALOP_CUDA_TARGETS to the options that say which GPUs NVCC compiles for.

set(archs ${GALOP_CUDA_ARCHS})
if(NOT archs)
  execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" archs "${known}")
  list(FILTER archs INCLUDE REGEX "^(80|90|100|120)$")
endif()

# The driver compiles the newest PTX that a GPU without machine code can run.
set(GALOP_CUDA_TARGETS -gencode=arch=compute_75,code=compute_75
                       -gencode=arch=compute_90,code=compute_90)
foreach(arch ${archs})
  list(APPEND GALOP_CUDA_TARGETS -gencode=arch=compute_${arch},code=sm_${arch})
endforeach()
