# The two libraries that every build needs. Whoever runs `pip install` has not read the README, so
# the message says what to do.
list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/usr) # from `make offline-deps`

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Galop runs on Linux only.")
endif()
find_package(Threads REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS $ENV{CONDA_PREFIX}/include)
find_path(JSON_C_INCLUDE_DIR json-c/json.h PATHS $ENV{CONDA_PREFIX}/include)
find_library(JSON_C_LIBRARY json-c PATHS $ENV{CONDA_PREFIX}/lib)

set(missing)
if(NOT DLPACK_INCLUDE_DIR)
  list(APPEND missing dlpack)
endif()
if(NOT JSON_C_INCLUDE_DIR OR NOT JSON_C_LIBRARY)
  list(APPEND missing json-c)
endif()
if(missing)
  list(JOIN missing " " names)
  string(REGEX REPLACE "[a-z-]+" "lib\\0-dev" packages "${names}")
  message(FATAL_ERROR "Galop cannot be built without the development files of: ${names}\n"
                      "  Debian or Ubuntu:  sudo apt-get install ${packages}\n"
                      "  conda:             conda install -c conda-forge ${names}\n"
                      "If they are installed elsewhere, put their prefix in the environment variable "
                      "CMAKE_PREFIX_PATH.")
endif()

add_library(json-c INTERFACE)
target_include_directories(json-c SYSTEM INTERFACE ${JSON_C_INCLUDE_DIR})
target_link_libraries(json-c INTERFACE ${JSON_C_LIBRARY})
