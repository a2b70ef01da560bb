# Everything installed finds the rest by relative paths, so the prefix can be moved.
include(CMakePackageConfigHelpers)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/galop)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/galop)
set(generated ${PROJECT_BINARY_DIR}/package)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

set_target_properties(galop-cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(galop-worker PROPERTIES INSTALL_RPATH "$ORIGIN/..")

# CMake drops the folders of libraries that lie inside the source tree, as those in .deps do.
function(keep_path_to dependency)
  get_target_property(libraries ${dependency} INTERFACE_LINK_LIBRARIES)
  list(POP_FRONT libraries library)
  cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${library}" is_inside)
  if(is_inside)
    cmake_path(GET library PARENT_PATH folder)
    set_property(TARGET ${ARGN} APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endfunction()
keep_path_to(json-c galop galop-cli)
foreach(family openmpi mpich)
  if(TARGET galop-${family})
    keep_path_to(mpi-${family} galop-${family})
  endif()
endforeach()

install(TARGETS galop-cli)
install(TARGETS galop-worker DESTINATION ${private_folder})
if(SKBUILD)
  set(links NAMELINK_SKIP)
endif()
install(TARGETS galop EXPORT galop LIBRARY ${links} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/galop TYPE INCLUDE)

# A wheel brings its own DLPack header, and the compiler knows the system's folders.
set(dlpack_folder "")
if(NOT SKBUILD AND NOT DLPACK_INCLUDE_DIR IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
  set(dlpack_folder ${DLPACK_INCLUDE_DIR})
endif()
list(TRANSFORM dlpack_folder PREPEND -I OUTPUT_VARIABLE dlpack_flag)

function(install_pc name libs)
  configure_file(cmake/galop.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pc(galop [[-L${libdir} -lgalop]])

# A static program exports Galop's functions, so that the modules it loads call its copy of them.
# Its run-time path leads it to galop-worker and the plug-ins.
if(GALOP_STATIC)
  get_filename_component(json_c_folder ${JSON_C_LIBRARY} DIRECTORY)
  set(static_needs -ljson-c -pthread -ldl -lm)
  if(NOT json_c_folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    list(PREPEND static_needs -L${json_c_folder} -Wl,-rpath,${json_c_folder})
  endif()
  target_link_libraries(galop-static INTERFACE ${static_needs})
  install(TARGETS galop-static EXPORT galop INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  file(CONFIGURE OUTPUT ${generated}/exports.list CONTENT "{ galop_*; };\n")
  install(FILES ${generated}/exports.list DESTINATION ${private_folder})
  string(JOIN " " libs [[${libdir}/libgalop.a -Wl,-rpath,${libdir}]]
         [[-Wl,--dynamic-list=${libdir}/galop/exports.list]] ${static_needs})
  install_pc(galop-static "${libs}")
endif()

install(EXPORT galop NAMESPACE galop:: FILE galop-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/galop-config.cmake.in ${generated}/galop-config.cmake @ONLY)
write_basic_package_version_file(${generated}/galop-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/galop-config.cmake ${generated}/galop-config-version.cmake
        DESTINATION ${package_folder})
