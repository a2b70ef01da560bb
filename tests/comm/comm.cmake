configure_file(comm/own_host_worker.sh.in own-host-worker @ONLY)

hold_whole_library(test_fallback)
hold_whole_library(test_watchdog)
hold_whole_library(test_separate)
set_target_properties(test_separate PROPERTIES ENABLE_EXPORTS ON) # so that modules use its copy

get_target_property(layers galop SOURCES)
list(FILTER layers INCLUDE REGEX "galop-loops-")
target_sources(test_loops PRIVATE ${layers} ../src/base/host.c ../src/base/quota.c)
target_link_libraries(test_loops PRIVATE galop-internals)
target_link_libraries(test_several_gpus PRIVATE galop-internals)
target_link_libraries(test_fp_mode PRIVATE galop-internals)
target_sources(test_helpers PRIVATE ../src/base/quota.c)
target_link_libraries(test_helpers PRIVATE galop-internals)

if(GALOP_WITH_CUDA)
  galop_nvcc(comm/device_comm.cu ${CMAKE_CURRENT_BINARY_DIR}/device_comm.ptx -ptx -arch=compute_75)
  add_custom_target(test-device-comm-kernel ALL DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/device_comm.ptx)
endif()
