# test_parcels holds the whole library, with a carrier of its own in place of MPI's.
get_target_property(layers galop SOURCES)
target_sources(test_parcels PRIVATE ${layers})
target_link_libraries(test_parcels PRIVATE galop-internals jansson)
target_link_options(test_parcels PRIVATE LINKER:--wrap=mpi_open)
