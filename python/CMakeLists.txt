# The package. For a wheel, scikit-build-core adds the Python files. In the build folder they are
# linked, so that PYTHONPATH=build/python is enough to use it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/galop)

function(add_to_package target file)
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
  target_link_libraries(${target} PRIVATE galop)
  if(SKBUILD)
    install(TARGETS ${target} DESTINATION .)
  endif()
endfunction()

add_to_package(galop-python-embed embed embed.c)
target_link_libraries(galop-python-embed PRIVATE ${CMAKE_DL_LIBS})

add_to_package(galop-python _core.abi3 core/box.c core/classes.c core/comm.c core/device.c
               core/error.c core/function.c core/init.c core/memory.c core/module.c core/object.c
               core/packing.c core/plain.c core/ref.c core/request.c core/session.c core/tensor.c
               core/value.c core/wait.c core/weights.c)
add_dependencies(galop-python galop-python-embed)
target_link_libraries(galop-python PRIVATE Python::Module Threads::Threads m)
target_compile_definitions(galop-python PRIVATE Py_LIMITED_API=0x030A0000)

if(GALOP_WITH_CUDA)
  include(CheckLanguage)
  check_language(CXX)
endif()
if(GALOP_WITH_CUDA AND CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_to_package(galop-torch-allocator torch_allocator torch_allocator/entry_points.cpp
                 torch_allocator/private_pool.cpp torch_allocator/server.cpp)
  set_target_properties(galop-torch-allocator PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
endif()

if(SKBUILD)
  include(wheel.cmake)
  return()
endif()
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ../../../galop ${package}/bin/galop SYMBOLIC)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/galop galop/*.py galop/*.pyi
     galop/py.typed)
foreach(file ${files})
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/galop/${file} ${package}/${file} SYMBOLIC)
endforeach()
