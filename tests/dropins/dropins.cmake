# It is compiled against NCCL's own header, which holds the library to NCCL's binary interface.
if(GALOP_WITH_CUDA AND NCCL_INCLUDE_DIR)
  target_compile_definitions(test_libnccl PRIVATE WITH_NCCL_HEADER)
  target_include_directories(test_libnccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(test_libnccl PRIVATE galop-nccl galop-internals)
endif()
