# test_parcels holds the whole library, with a carrier of its own in place of MPI's.
hold_whole_library(test_parcels)
target_link_options(test_parcels PRIVATE LINKER:--wrap=mpi_open)
