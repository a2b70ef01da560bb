add_library(inject OBJECT faults/inject.c)
# It runs before a sanitizer has started, and defines functions that fortified headers would too.
target_compile_options(inject PRIVATE -fno-sanitize=all -fno-builtin -U_FORTIFY_SOURCE)
string(REPLACE "," "+" sanitizers "${GALOP_SANITIZE}")
string(FIND "${sanitizers}" thread thread_at)
target_compile_definitions(inject PRIVATE WITH_INJECTION=$<EQUAL:${thread_at},-1>
                                          SANITIZED=$<BOOL:${sanitizers}>)
target_link_libraries(inject PUBLIC json-c ${CMAKE_DL_LIBS} Threads::Threads)

add_executable(faulty-worker faults/worker.c)
target_link_libraries(faulty-worker PRIVATE galop inject)

add_library(sweep OBJECT faults/sweep.c)
target_link_libraries(sweep PRIVATE test-support)

foreach(name faults_files faults_memory faults_ranks faults_sessions kills replacing_kills load growth pitfalls)
  target_link_libraries(test_${name} PRIVATE inject sweep)
  add_dependencies(test_${name} faulty-worker)
endforeach()
target_compile_definitions(test_faults_files PRIVATE SOURCE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

target_link_libraries(test_validation PRIVATE galop-internals)
target_sources(test_validation PRIVATE ../src/session/validation.c ../src/base/quota.c ../src/base/wait.c)

# test_growth holds the whole library, with these files compiled again to count their work.
set(counted memory/heap memory/pool/arena memory/pool/growth memory/pool/mapping memory/pool/pool
            session/arguments session/call session/issue session/program session/ref session/registers
            symmetric/heap symmetric/leases)
list(TRANSFORM counted REPLACE ".+" "../src/\\0.c" OUTPUT_VARIABLE counted_sources)
add_library(counted OBJECT ${counted_sources})
target_link_libraries(counted PRIVATE galop-internals)
target_include_directories(counted SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_compile_options(counted PRIVATE -O0 -fsanitize-coverage=trace-pc)
list(JOIN counted "|" pattern)
# An object's path is ...LAYER.dir/FILE, in which Ninja puts "./" before FILE.
string(REGEX REPLACE "(memory|session|symmetric)/" "\\1.dir/[./]*" pattern "${pattern}")
get_target_property(layers galop SOURCES)
target_sources(test_growth PRIVATE "$<FILTER:${layers},EXCLUDE,(${pattern})[.]c[.]o$>")
target_link_libraries(test_growth PRIVATE counted json-c)
