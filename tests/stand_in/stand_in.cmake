target_include_directories(test-support PUBLIC stand_in)
target_compile_definitions(test-support PUBLIC GALOP_WITH_CUDA=${GALOP_WITH_CUDA})
if(GALOP_WITH_CUDA)
  # It reads kernels' names and parameters with the library's own code.
  set(readers cubin cuda_image elf fatbin names ptx signature table)
  list(TRANSFORM readers REPLACE ".+" "../src/module/\\0.c")
  set(parts blocks devices driver graphs kernels memory pools streams transfers unmodelled)
  list(TRANSFORM parts REPLACE ".+" "stand_in/\\0.c")
  add_library(stand-in SHARED ${parts} ${readers} ../src/tensor/dtype.c $<TARGET_OBJECTS:galop-base>)
  set_target_properties(stand-in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                                            LIBRARY_OUTPUT_DIRECTORY stand_in)
  target_include_directories(stand-in SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_link_libraries(stand-in PRIVATE galop-internals json-c Threads::Threads ${CMAKE_DL_LIBS} m)
  target_link_options(stand-in PRIVATE LINKER:-z,nodelete,-z,defs,-Bsymbolic-functions
                      LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
  target_include_directories(test-support SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})

  add_library(stand-in-nvml SHARED stand_in/nvml.c)
  set_target_properties(stand-in-nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY stand_in)
  add_dependencies(stand-in stand-in-nvml)
endif()
if(GALOP_WITH_CUDA AND NCCL_INCLUDE_DIR)
  add_library(stand-in-nccl MODULE stand_in/nccl.c)
  set_target_properties(stand-in-nccl PROPERTIES PREFIX "" OUTPUT_NAME nccl
                        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY stand_in)
  target_include_directories(stand-in-nccl SYSTEM PRIVATE ${CUDA_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
  target_link_libraries(stand-in-nccl PRIVATE galop-internals stand-in)
endif()
