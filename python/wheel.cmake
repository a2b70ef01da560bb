# A wheel's package folder is an installation prefix, and needs nothing else of the machine.

# A wheel cannot hold links, so the library has one name and a linker script stands for the other.
set_target_properties(galop PROPERTIES VERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN")
file(GENERATE OUTPUT libgalop.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:galop>)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libgalop.so TYPE LIB)

install(FILES ${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/dlpack)

if(JSON_C_LIBRARY MATCHES "\\.so$")
  file(REAL_PATH ${JSON_C_LIBRARY} json_c)
  install(FILES ${json_c} TYPE LIB RENAME libjson-c.so.5)
  install(FILES ${JSON_C_INCLUDE_DIR}/../share/doc/libjson-c5/copyright OPTIONAL
          DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME json-c.txt)
endif()
