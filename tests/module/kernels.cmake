add_library(module-support OBJECT module/modules.c)
target_link_libraries(module-support PUBLIC test-support)
target_compile_definitions(module-support PUBLIC SOURCE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
foreach(name module images tables source launch old_driver opaque_fatbin)
  target_link_libraries(test_${name} PRIVATE module-support)
endforeach()

# It looks at what the driver would be given, so it takes the library's hidden functions too.
target_link_libraries(test_packing PRIVATE galop-internals)
target_sources(test_packing PRIVATE ../src/module/launch.c ../src/module/signature.c
                                    $<TARGET_OBJECTS:galop-base> $<TARGET_OBJECTS:galop-device>)
target_link_libraries(test_packing PRIVATE json-c ${CMAKE_DL_LIBS})

hold_whole_library(test_images)
hold_whole_library(test_old_driver)
hold_whole_library(test_opaque_fatbin)
target_link_options(test_opaque_fatbin PRIVATE LINKER:--wrap=symbols_load)

add_executable(module_tool module/module_tool.c)
target_link_libraries(module_tool PRIVATE galop)

if(GALOP_WITH_CUDA)
  set(images)
  macro(test_image name suffix)
    list(APPEND images ${CMAKE_CURRENT_BINARY_DIR}/${name}.${suffix})
    galop_nvcc(module/${name}.cu ${CMAKE_CURRENT_BINARY_DIR}/${name}.${suffix} ${ARGN})
  endmacro()
  test_image(kernels ptx -ptx -arch=compute_75)
  test_image(kernels fatbin -fatbin -gencode=arch=compute_75,code=compute_75)
  test_image(kernels sm_80.cubin -cubin -arch=sm_80)
  test_image(kernels sm_90.cubin -cubin -arch=sm_90)
  test_image(features fatbin -fatbin -gencode=arch=compute_75,code=compute_75
             -gencode=arch=compute_90,code=compute_90 -gencode=arch=compute_90,code=sm_90)
  add_custom_target(test-kernels ALL DEPENDS ${images})
endif()
