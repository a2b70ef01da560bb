# Always built, so that installing TVM later is enough: its libraries are opened at run time.
add_plugin(tvm bridge.c builtins.c disco.c disco_worker.c frame.c globals.c library.c locate.c
           memory.c mlc_pipeline.c mlc_weights.c model.c plugin.c runtime.c shard_loader.c split.c
           symmetric.c threads.c)
target_link_libraries(galop-tvm PRIVATE json-c Threads::Threads)
target_compile_definitions(galop-tvm PRIVATE PROJECT_ENVIRONMENT="${PROJECT_SOURCE_DIR}/.venv")

# Where tvm-ffi's headers are found, the layouts that the plug-in relies on are checked against them.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/tvm_ffi)
execute_process(
  COMMAND python3 -c "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations)"
  OUTPUT_VARIABLE active OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(TVM_FFI_INCLUDE_DIR tvm/ffi/c_api.h PATHS ${wheels} ${active} ${PROJECT_SOURCE_DIR}/.deps/tvm
          PATH_SUFFIXES include)
if(TVM_FFI_INCLUDE_DIR)
  # A target of its own, since tvm-ffi's DLPack header must come before the system's.
  add_library(tvm-layout OBJECT layout.c)
  target_include_directories(tvm-layout SYSTEM BEFORE PRIVATE ${TVM_FFI_INCLUDE_DIR})
  target_link_libraries(tvm-layout PRIVATE galop)
  add_dependencies(galop-tvm tvm-layout)
endif()

# For programs that compile galop/disco.hpp against TVM's wheel.
install(DIRECTORY wheel/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/galop-tvm-wheel)
