# What code needs in order to use the library's own headers.
add_library(galop-internals INTERFACE)
target_include_directories(galop-internals INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(galop-internals SYSTEM INTERFACE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(galop-internals INTERFACE GALOP_VERSION="${PROJECT_VERSION}"
                                                     GALOP_WITH_CUDA=${GALOP_WITH_CUDA})

add_library(galop SHARED)
set_target_properties(galop PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(galop PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(galop SYSTEM PUBLIC $<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>)
target_link_libraries(galop PRIVATE json-c Threads::Threads ${CMAKE_DL_LIBS} m)
# Never unloaded, since an abandoned worker thread may still be in it.
target_link_options(galop PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

# add_layer(NAME sources... [WITH_CUDA sources...] [WITHOUT_CUDA sources...]) makes the object
# library galop-NAME, and puts it in the library.
function(add_layer name)
  cmake_parse_arguments(LAYER "" "" "WITH_CUDA;WITHOUT_CUDA" ${ARGN})
  add_library(galop-${name} OBJECT ${LAYER_UNPARSED_ARGUMENTS})
  target_link_libraries(galop-${name} PRIVATE galop-internals json-c)
  target_compile_options(galop-${name} PRIVATE -fno-semantic-interposition)
  if(GALOP_WITH_CUDA)
    target_sources(galop-${name} PRIVATE ${LAYER_WITH_CUDA})
    target_include_directories(galop-${name} SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  else()
    target_sources(galop-${name} PRIVATE ${LAYER_WITHOUT_CUDA})
  endif()
  target_sources(galop PRIVATE $<TARGET_OBJECTS:galop-${name}>)
  set_property(TARGET galop APPEND PROPERTY LAYERS galop-${name})
endfunction()

foreach(layer base device memory tensor module status transport bootstrap symmetric comm weights session)
  add_subdirectory(${layer})
endforeach()

# An archive of the layers would show all their hidden symbols to the user's linker. So they are
# joined into one object first, in which those can be made local.
if(GALOP_STATIC)
  get_target_property(layers galop LAYERS)
  list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  add_custom_command(
    OUTPUT galop.o
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o galop.o ${objects}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden galop.o
    DEPENDS ${layers} ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(galop-static STATIC galop.o)
  set_target_properties(galop-static PROPERTIES OUTPUT_NAME galop EXPORT_NAME static LINKER_LANGUAGE C
                                                ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
