# Built if NVSHMEM's headers are found: on the system, under NVSHMEM_HOME, or in its wheel. The
# library itself is opened at run time.
if(NOT GALOP_WITH_CUDA)
  return()
endif()
galop_wheel_folders(wheels nvidia/nvshmem)
set(places ENV NVSHMEM_HOME ${wheels})
find_path(NVSHMEM_INCLUDE_DIR nvshmem_host.h PATHS ${places} PATH_SUFFIXES include)
find_path(NVSHMEM_LIBRARY_DIR libnvshmem_host.so.3 PATHS ${places} ${NVSHMEM_INCLUDE_DIR}/..
          PATH_SUFFIXES lib)
if(NOT NVSHMEM_INCLUDE_DIR OR NOT NVSHMEM_LIBRARY_DIR)
  return()
endif()

add_plugin(nvshmem library.c plugin.c)
target_include_directories(galop-nvshmem SYSTEM PRIVATE ${NVSHMEM_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
target_compile_definitions(galop-nvshmem PRIVATE NVSHMEM_FOLDER="${NVSHMEM_LIBRARY_DIR}")
