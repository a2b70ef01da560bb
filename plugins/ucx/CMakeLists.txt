# Built if UCX's headers are found: in its wheel, or on the system. The library itself is opened at
# run time.
option(GALOP_UCX "Build the UCX plug-in if UCX is found" ON)
if(GALOP_UCX)
  galop_wheel_folders(wheels libucx)
  find_path(UCX_INCLUDE_DIR ucp/api/ucp.h PATHS ${wheels} PATH_SUFFIXES include libucx/include)
endif()
if(NOT GALOP_UCX OR NOT UCX_INCLUDE_DIR)
  return()
endif()

add_plugin(ucx inbound.c library.c link.c outbound.c plugin.c)
target_link_libraries(galop-ucx PRIVATE galop-internals Threads::Threads)
target_include_directories(galop-ucx SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
if(NOT SKBUILD) # there the folder is temporary, and anyone could make it again
  target_compile_definitions(galop-ucx PRIVATE UCX_FOLDER="${UCX_INCLUDE_DIR}/../lib")
endif()
message(STATUS "UCX: ${UCX_INCLUDE_DIR}")
