# The peers are installed under .deps by peers.py. A program is built once its peer is there.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(peers ${PROJECT_SOURCE_DIR}/.deps)

add_executable(weights weights.c)
target_link_libraries(weights PRIVATE galop)

add_executable(replacement replacement.c)
target_link_libraries(replacement PRIVATE galop)

add_executable(round_trip round_trip.c)
target_link_libraries(round_trip PRIVATE galop Threads::Threads)

function(add_collectives name mpi)
  add_executable(collectives-${name} collectives.c)
  target_include_directories(collectives-${name} SYSTEM PRIVATE ${peers}/${mpi}/include)
  file(GLOB libraries ${peers}/${mpi}/lib/libmpi.so.*)
  list(GET libraries 0 library)
  target_link_libraries(collectives-${name} PRIVATE galop ${library})
  target_compile_options(collectives-${name} PRIVATE -O3 -march=native)
endfunction()
foreach(mpi openmpi mpich impi)
  if(EXISTS ${peers}/${mpi}/include/mpi.h)
    add_collectives(${mpi} ${mpi})
  endif()
endforeach()

if(TARGET collectives-openmpi)
  add_library(pretend_host MODULE pretend_host.c)
  add_dependencies(collectives-openmpi pretend_host)
endif()

# MPICH starts the ranks. deepspeed.cpp takes the place of the two headers of PyTorch.
if(EXISTS ${peers}/deepspeed AND TARGET collectives-mpich)
  enable_language(CXX)
  foreach(header torch/extension.h ATen/ATen.h)
    file(CONFIGURE OUTPUT empty/${header} CONTENT "")
  endforeach()
  add_collectives(deepspeed mpich)
  target_sources(collectives-deepspeed PRIVATE deepspeed.cpp)
  target_include_directories(collectives-deepspeed SYSTEM PRIVATE ${peers}/deepspeed
                             ${CMAKE_CURRENT_BINARY_DIR}/empty)
  target_compile_definitions(collectives-deepspeed PRIVATE DEEPSPEED=true)
  set_source_files_properties(deepspeed.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp;-w")
  target_link_options(collectives-deepspeed PRIVATE -fopenmp)
  set_target_properties(collectives-deepspeed PROPERTIES CXX_STANDARD 20)
endif()

if(EXISTS ${peers}/tvm/include)
  add_executable(dispatch dispatch.c)
  target_include_directories(dispatch SYSTEM BEFORE PRIVATE ${peers}/tvm/include)
  target_link_libraries(dispatch PRIVATE galop ${peers}/tvm/lib/libtvm_ffi.so ${CMAKE_DL_LIBS})
endif()

if(GALOP_WITH_CUDA AND EXISTS ${peers}/tvm/include)
  add_executable(launch launch.c ../cli/launch_rig.c)
  target_include_directories(launch SYSTEM BEFORE PRIVATE ${peers}/tvm/include ${CUDA_INCLUDE_DIR})
  target_compile_definitions(launch PRIVATE CUDA_FOLDER="${CUDA_INCLUDE_DIR}/..")
  target_link_libraries(launch PRIVATE galop ${peers}/tvm/lib/libtvm_ffi.so ${CMAKE_DL_LIBS})
endif()

if(GALOP_WITH_CUDA AND EXISTS ${peers}/flashinfer AND EXISTS ${peers}/nccl)
  set(flashinfer ${CMAKE_CURRENT_BINARY_DIR}/libgpu_flashinfer.so)
  add_custom_command(
    OUTPUT ${flashinfer}
    COMMAND ${NVCC} -O3 -std=c++20 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a
            -shared -Xcompiler=-fPIC -I${peers}/flashinfer/include
            -I${peers}/flashinfer/spdlog/include -o ${flashinfer}
            ${CMAKE_CURRENT_SOURCE_DIR}/gpu_flashinfer.cu
    DEPENDS gpu_flashinfer.cu gpu_kernels.h
    VERBATIM)
  add_executable(gpu_collectives gpu_collectives.c ${flashinfer})
  galop_embed_kernels(gpu_collectives gpu_kernels.cu gpu_bench_image)
  target_include_directories(gpu_collectives SYSTEM PRIVATE ${peers}/nccl/include
                             ${CUDA_INCLUDE_DIR})
  target_link_libraries(gpu_collectives PRIVATE galop Threads::Threads ${flashinfer}
                                                ${peers}/nccl/lib/libnccl.so.2)
  target_link_options(gpu_collectives PRIVATE LINKER:--disable-new-dtags)
endif()

# run.py sets TORCH_FOLDER. The peers' interfaces are C++.
if(GALOP_WITH_CUDA AND TORCH_FOLDER AND EXISTS ${peers}/rmm)
  enable_language(CXX)
  find_library(CUDA_DRIVER cuda HINTS ${CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib/stubs lib64/stubs REQUIRED)
  find_library(CUDA_RUNTIME NAMES cudart libcudart.so.13 HINTS ${CUDA_INCLUDE_DIR}/..
               PATH_SUFFIXES lib lib64 REQUIRED)
  set(rmm ${peers}/rmm/librmm)
  set(logger ${peers}/rmm/rapids_logger)
  add_executable(alloc alloc.c alloc_rmm.cpp alloc_torch.cpp)
  set_target_properties(alloc PROPERTIES CXX_STANDARD 20)
  target_include_directories(alloc SYSTEM PRIVATE ${rmm}/include/rapids ${rmm}/include
                             ${logger}/include ${TORCH_FOLDER}/include ${CUDA_INCLUDE_DIR})
  target_link_libraries(
    alloc PRIVATE galop Threads::Threads ${rmm}/lib64/librmm.so ${logger}/lib64/librapids_logger.so
                  ${TORCH_FOLDER}/lib/libc10_cuda.so ${TORCH_FOLDER}/lib/libc10.so ${CUDA_RUNTIME})
  # By flag, so that the driver's stub stays off the run-time path.
  get_filename_component(driver_folder ${CUDA_DRIVER} DIRECTORY)
  target_link_libraries(alloc PRIVATE -L${driver_folder} -lcuda)
  target_link_options(alloc PRIVATE LINKER:--disable-new-dtags LINKER:--allow-shlib-undefined)
endif()
