# Each fuzz_*.c is a libFuzzer target, which scripts/fuzz.sh builds with clang and runs. Other builds
# only compile them, so that they are checked with the rest.
option(GALOP_FUZZ "Link the fuzz targets; needs clang and -fsanitize=fuzzer-no-link" OFF)

file(GLOB fuzz_targets CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/fuzz_*.c)
add_library(fuzz-support OBJECT fuzz/fuzz.c fuzz/checkpoint.c)
target_link_libraries(fuzz-support PUBLIC galop-internals json-c)
if(NOT GALOP_FUZZ)
  target_sources(fuzz-support PRIVATE ${fuzz_targets})
  return()
endif()

# An archive, since the shared library hides its internal functions.
get_target_property(layers galop SOURCES)
get_target_property(needs galop LINK_LIBRARIES)
add_library(galop-archive STATIC ${layers})
target_link_libraries(galop-archive PUBLIC ${needs})

add_custom_target(fuzzers)
foreach(source ${fuzz_targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz-support galop-archive)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
