add_library(generate-config OBJECT config.c rope.c settings.c)
target_include_directories(generate-config PUBLIC .)
target_link_libraries(generate-config PUBLIC galop json-c m)

# The controller is part of the galop program.
add_library(generate-command OBJECT command.c engine.c ids.c sample.c text.c)
target_link_libraries(generate-command PRIVATE generate-config progress)
target_link_libraries(galop-cli PRIVATE generate-command generate-config ${CMAKE_DL_LIBS})

# The workers load this.
add_plugin(generate forward.c load.c model.c module.c)
target_link_libraries(galop-generate PRIVATE generate-config)
add_dependencies(galop-cli galop-generate galop-worker)
include(cpu/sources.cmake)
include(cuda/sources.cmake)
