# Kernels are compiled by nvcc to images that Galop's own module loader opens, so nothing links
# against CUDA and the build needs only nvcc and cuda.h.

set(GALOP_CUDA_ARCHS "" CACHE STRING "GPUs to compile machine code for, if not 80, 90, 100 and 120")
set(GALOP_KERNELS_FROM "" CACHE PATH "An up-to-date build whose kernels are copied, not compiled")
set(GALOP_WITH_CUDA 0)
if(GALOP_CUDA)
  file(GLOB wheel_toolkits ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia/cu*/bin)
  # scripts/setup.sh fills .deps/cuda only if no other toolkit suits the driver.
  find_program(NVCC nvcc HINTS ${PROJECT_SOURCE_DIR}/.deps/cuda
               PATHS ENV CUDA_HOME /usr/local/cuda ${wheel_toolkits} PATH_SUFFIXES bin)
endif()
if(GALOP_CUDA AND NVCC)
  file(REAL_PATH ${NVCC} real_nvcc)
  get_filename_component(nvcc_folder ${real_nvcc} DIRECTORY)
  file(GLOB conda_headers ${nvcc_folder}/../targets/*/include)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${nvcc_folder}/../include ${conda_headers} REQUIRED)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_targets.cmake)
  set(GALOP_WITH_CUDA 1)
  add_custom_target(kernels) # the embedded images alone
  message(STATUS "CUDA: ${NVCC}")
else()
  message(STATUS "CUDA: off, so this build is for CPUs only")
endif()

# Sets `out` to where a wheel's `folder` may be: in the project's environment, or the active one.
function(galop_wheel_folders out folder)
  file(GLOB own ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/${folder})
  execute_process(COMMAND python3 -c "import sysconfig; print(sysconfig.get_path('purelib'))"
                  OUTPUT_VARIABLE site OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${out} ${own} ${site}/${folder} PARENT_SCOPE)
endfunction()

# Compiles `source` to `output`. The remaining arguments go to nvcc.
function(galop_nvcc source output)
  if(GALOP_KERNELS_FROM)
    file(RELATIVE_PATH path ${PROJECT_BINARY_DIR} ${output})
    file(REAL_PATH ${GALOP_KERNELS_FROM}/${path} original BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} -E copy ${original} ${output}
      DEPENDS ${original}
      VERBATIM)
    return()
  endif()
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${NVCC} ${ARGN} -O3 -std=c++17 "$<$<BOOL:${GALOP_WERROR}>:--Werror=all-warnings>"
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -MD -MF ${output}.d -o ${output}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source}
    DEPFILE ${output}.d
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# Puts the fatbin of `source` in `target`, between the symbols `symbol` and `symbol`_end.
function(galop_embed_kernels target source symbol)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  galop_nvcc(${source} ${image} -fatbin --threads 0 ${GALOP_CUDA_TARGETS})
  add_custom_target(${symbol} DEPENDS ${image})
  add_dependencies(kernels ${symbol})
  set(holder ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embed.c.in ${holder} @ONLY)
  set_source_files_properties(${holder} PROPERTIES OBJECT_DEPENDS ${image})
  target_sources(${target} PRIVATE ${holder} ${image})
endfunction()
