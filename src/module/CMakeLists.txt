add_layer(module any_module.c cubin.c cuda_file.c cuda_image.c cuda_jit.c cuda_module.c
          cuda_source.c elf.c fatbin.c kernel.c kernel_function.c launch.c library.c metadata.c
          names.c payload.c plugin.c ptx.c shared_object.c signature.c table.c
          WITH_CUDA hook.c launch_limits.c loader.c
          WITHOUT_CUDA loader_absent.c)

if(GALOP_WITH_CUDA AND EXISTS ${CUDA_INCLUDE_DIR}/nvrtc.h)
  get_filename_component(toolkit ${CUDA_INCLUDE_DIR}/.. ABSOLUTE)
  file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION ")
  string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9].*" "\\1" major "${version}")
  target_sources(galop-module PRIVATE code_cache.c nvrtc.c)
  target_compile_definitions(galop-module PRIVATE CUDA_FOLDER="${toolkit}"
                                                  CUDA_MAJOR="${major}")
else()
  target_sources(galop-module PRIVATE nvrtc_absent.c)
endif()
