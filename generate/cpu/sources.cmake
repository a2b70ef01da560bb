include(CheckCCompilerFlag)

# The arithmetic is a library of its own, so that tests can call it.
add_library(generate-cpu STATIC cpu/attention.c cpu/choose.c cpu/panels.c)
target_link_libraries(generate-cpu PUBLIC galop m)
target_include_directories(generate-cpu PUBLIC .)

function(add_cpu_kernels name source)
  add_library(generate-${name} OBJECT ${source})
  target_link_libraries(generate-${name} PRIVATE galop)
  target_include_directories(generate-${name} PRIVATE .)
  target_compile_definitions(generate-${name} PRIVATE KERNELS=kernels_${name})
  target_compile_options(generate-${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(generate-cpu PRIVATE $<TARGET_OBJECTS:generate-${name}>)
endfunction()

add_cpu_kernels(portable cpu/kernels.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_cpu_kernels(avx2 cpu/kernels.c -mavx2 -mfma -mf16c)
  add_cpu_kernels(avx512 cpu/kernels.c ${avx512})
  check_c_compiler_flag(-mamx-bf16 COMPILER_HAS_AMX)
  if(COMPILER_HAS_AMX)
    add_cpu_kernels(amx cpu/amx.c ${avx512} -mavx512bf16 -mamx-tile -mamx-bf16)
    target_compile_definitions(generate-cpu PUBLIC WITH_AMX=1)
  endif()
endif()

target_sources(galop-generate PRIVATE cpu/backend.c)
target_link_libraries(galop-generate PRIVATE generate-cpu)
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(cpu/attention.c cpu/backend.c cpu/panels.c PROPERTIES COMPILE_OPTIONS
                            -ftree-vectorize)
