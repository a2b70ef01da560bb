# The programs that docs/ quotes. tests/examples/test_manual.py runs them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/manual)

foreach(name communicator kernel library memory mpi_job own_worker posting session streams
             symmetric tensors values weights)
  add_executable(manual-${name} ${name}.c)
  set_target_properties(manual-${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(manual-${name} PRIVATE galop Threads::Threads)
endforeach()
add_dependencies(manual-session galop-worker)

add_library(manual-model MODULE model.c)
set_target_properties(manual-model PROPERTIES OUTPUT_NAME model PREFIX "")
target_link_libraries(manual-model PRIVATE galop)

if(GALOP_WITH_CUDA)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/manual)
  galop_nvcc(scale.cu ${PROJECT_BINARY_DIR}/manual/scale.ptx -ptx -arch=compute_75)
  add_custom_target(manual-scale ALL DEPENDS ${PROJECT_BINARY_DIR}/manual/scale.ptx)
endif()
