# test_tvm.py runs these cases itself, once it has compiled the models that they load.
add_executable(tvm_cases tvm/cases.c tvm/disco_cases.c)
target_link_libraries(tvm_cases PRIVATE test-support ${CMAKE_DL_LIBS})
add_dependencies(tvm_cases galop-tvm)

# Built against tvm-ffi's own headers, and nothing of Galop's.
if(TVM_FFI_INCLUDE_DIR)
  foreach(name ffi_library not_a_model)
    add_library(${name} MODULE tvm/${name}.c)
    set_target_properties(${name} PROPERTIES PREFIX "")
    target_include_directories(${name} SYSTEM PRIVATE ${TVM_FFI_INCLUDE_DIR})
  endforeach()
endif()

# Linked to TVM, as an engine is. Sanitizers and the static analyser would take a minute over its
# headers, so it is kept from both.
find_path(TVM_INCLUDE_DIR tvm/runtime/disco/session.h NO_DEFAULT_PATH
          PATHS ${TVM_FFI_INCLUDE_DIR} ${TVM_FFI_INCLUDE_DIR}/../../tvm/include)
include(CheckLanguage)
check_language(CXX)
if(TVM_INCLUDE_DIR AND CMAKE_CXX_COMPILER AND NOT GALOP_SANITIZE)
  enable_language(CXX)
  add_executable(disco_engine tvm/engine.cpp)
  set_target_properties(disco_engine PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(disco_engine PRIVATE -O0 -g0)
  target_include_directories(disco_engine SYSTEM BEFORE PRIVATE ${TVM_FFI_INCLUDE_DIR}
                             ${TVM_INCLUDE_DIR} ${PROJECT_SOURCE_DIR}/plugins/tvm/wheel)
  target_link_libraries(disco_engine PRIVATE galop ${TVM_FFI_INCLUDE_DIR}/../lib/libtvm_ffi.so
                        ${TVM_INCLUDE_DIR}/../lib/libtvm_runtime.so
                        ${TVM_INCLUDE_DIR}/../lib/libtvm_runtime_extra.so)
  add_dependencies(disco_engine galop-tvm)
endif()
