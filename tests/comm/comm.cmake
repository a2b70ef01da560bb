configure_file(comm/own_host_worker.sh.in own-host-worker @ONLY)

# It makes single driver calls fail, so it holds the whole library.
get_target_property(layers galop SOURCES)
target_sources(test_fallback PRIVATE ${layers})
target_link_libraries(test_fallback PRIVATE galop-internals jansson ${CMAKE_DL_LIBS})
target_include_directories(test_fallback SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})

list(FILTER layers INCLUDE REGEX "galop-loops-")
target_sources(test_loops PRIVATE ${layers} ../src/base/host.c)
target_link_libraries(test_loops PRIVATE galop-internals)
