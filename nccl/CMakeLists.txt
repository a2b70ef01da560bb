# It has NCCL's own name, so it lies in a folder that no search for libraries goes through.
add_library(galop-nccl SHARED address.c call.c comm.c create.c error.c group.c hand_over.c
            libraries.c memory.c post.c rendezvous.c rest.c)
set_target_properties(galop-nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 INSTALL_RPATH "$ORIGIN/../.."
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(galop-nccl PRIVATE galop Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(galop-nccl PRIVATE LINKER:-z,nodelete) # its threads may outlive a dlclose
install(TARGETS galop-nccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/galop/nccl NAMELINK_SKIP)
