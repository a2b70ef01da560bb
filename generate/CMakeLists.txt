add_library(generate-config OBJECT config.c rope.c settings.c)
target_include_directories(generate-config PUBLIC .)
target_link_libraries(generate-config PUBLIC galop json-c m)

# The controller is part of the galop program.
add_library(generate-command OBJECT command.c engine.c engine_library.c engine_own.c library.c
            run.c sample.c text.c)
target_link_libraries(generate-command PRIVATE generate-config progress)
target_link_libraries(galop-cli PRIVATE generate-command generate-config ${CMAKE_DL_LIBS})

# It starts the text front end, which lies with the plug-ins.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/text ${PROJECT_BINARY_DIR}/galop-text SYMBOLIC)
install(DIRECTORY text/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/galop/galop-text
        PATTERN __pycache__ EXCLUDE)

# The workers load this.
add_plugin(generate compiled.c forward.c load.c model.c module.c)
target_link_libraries(galop-generate PRIVATE generate-config)
add_dependencies(galop-cli galop-generate galop-worker)
include(cpu/sources.cmake)
include(cuda/sources.cmake)

# Once installed, it looks for cuBLAS in NVIDIA's wheels beside Galop's, and then in the toolkit.
if(GALOP_WITH_CUDA AND SKBUILD)
  set_property(TARGET galop-generate APPEND PROPERTY INSTALL_RPATH
               "$ORIGIN/../../../nvidia/cu13/lib" "$ORIGIN/../../../nvidia/cublas/lib")
endif()
if(GALOP_WITH_CUDA)
  file(GLOB cublas ${nvcc_folder}/../lib*/libcublas.so.1?)
  list(TRANSFORM cublas REPLACE "/[^/]*$" "")
  set_property(TARGET galop-generate APPEND PROPERTY INSTALL_RPATH ${cublas})
endif()
