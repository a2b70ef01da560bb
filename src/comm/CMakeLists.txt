add_layer(comm capture.c choice.c create.c device_comm.c group.c handshake.c host.c matcher.c
          operations.c post.c progress.c queue.c recovery.c reduction.c request.c rows.c run.c scale.c
          reduce_rows.c shapes.c signature.c staged.c streams.c task.c watchdog.c
          cluster/barrier.c cluster/chain.c cluster/layout.c cluster/methods.c cluster/pair.c cluster/pairwise.c
          cluster/rounds.c
          shm/backend.c shm/fill.c shm/helpers.c shm/methods.c shm/pairwise.c shm/pull.c shm/stall.c
          shm/steps.c shm/transport.c shm/tuning.c shm/work.c
          WITH_CUDA scale_gpu.c topology.c
                    cuda/annex.c cuda/backend.c cuda/collectives.c cuda/kernels.c cuda/mailboxes.c
                    cuda/transfers.c cuda/watch.c
          WITHOUT_CUDA cuda/absent.c)
if(GALOP_WITH_CUDA)
  galop_embed_kernels(galop-comm cuda/kernels/entries.cu collectives_image)
  galop_wheel_folders(wheels nvidia/nccl)
  find_path(NCCL_INCLUDE_DIR nccl.h PATHS ENV NCCL_HOME ${CUDA_INCLUDE_DIR} ${wheels}
            PATH_SUFFIXES include)
endif()
if(GALOP_WITH_CUDA AND NCCL_INCLUDE_DIR)
  target_sources(galop-comm PRIVATE nccl/backend.c nccl/calls.c nccl/guard.c nccl/library.c
                                    nccl/link.c)
  galop_embed_kernels(galop-comm nccl/guard.cu nccl_guard_image)
  target_include_directories(galop-comm SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${NCCL_INCLUDE_DIR}/.. ${CUDA_INCLUDE_DIR}/..
               PATH_SUFFIXES lib lib64)
  target_compile_definitions(galop-comm PRIVATE NCCL_OF_BUILD="${NCCL_LIBRARY}")
else()
  target_sources(galop-comm PRIVATE nccl/absent.c)
endif()

function(add_cpu_loops isa)
  add_layer(loops-${isa} reduce.c)
  target_compile_definitions(galop-loops-${isa} PRIVATE CPU_LOOPS=cpu_loops_${isa})
  target_compile_options(galop-loops-${isa} PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno
                         -fno-trapping-math ${ARGN})
endfunction()
add_cpu_loops(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_loops(avx2 -mavx2 -mf16c -mprfchw) # Haswell lacks prefetchw, and ignores it
  add_cpu_loops(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprfchw)
endif()
