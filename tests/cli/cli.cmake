add_library(interrupt MODULE cli/interrupt.c)
set_target_properties(interrupt PROPERTIES PREFIX "")
target_compile_options(interrupt PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_libraries(interrupt PRIVATE Threads::Threads)
