# test_messages holds the whole library, with a carrier of its own in place of MPI's.
hold_whole_library(test_messages)
target_link_options(test_messages PRIVATE LINKER:--wrap=mpi_open)
