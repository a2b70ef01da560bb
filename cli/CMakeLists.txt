add_executable(galop-worker worker_main.c)
target_link_libraries(galop-worker PRIVATE galop)

add_library(progress OBJECT progress.c)
target_include_directories(progress INTERFACE .)
target_link_libraries(progress PUBLIC galop)

add_executable(galop-cli bench.c bench_alloc.c bench_collective.c bench_dispatch.c bench_launch.c
               bench_timing.c csv.c info.c inspect.c launch_rig.c main.c memory_log.c nccl.c
               options.c output.c run.c run_outputs.c worker.c)
set_target_properties(galop-cli PROPERTIES OUTPUT_NAME galop)
target_link_libraries(galop-cli PRIVATE galop json-c progress Threads::Threads ${CMAKE_DL_LIBS})
