target_link_libraries(test_cpu_kernels PRIVATE generate-cpu)
target_sources(test_sample PRIVATE ../generate/sample.c)
target_include_directories(test_sample PRIVATE ../generate)
