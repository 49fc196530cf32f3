cmake_minimum_required(VERSION 3.18)
project(Ferry VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Stream-ordered GPU transfers between the ranks of a job, over UCX")

option(FERRY_CUDA "Support CUDA GPUs if the toolkit is found" ON)
option(FERRY_TOOLS "Build ferry-bench, ferry-info and the examples" ON)
option(FERRY_TESTS "Build the tests" ON)
option(FERRY_MPI "Use MPI in the tools and tests if it is found" ON)
option(FERRY_PYTHON "Build the Python extension, as `pip install .` does" OFF)
option(FERRY_FUZZ "Build the libFuzzer targets, which need clang" OFF)
option(FERRY_WERROR "Treat compiler warnings as errors" OFF)
set(FERRY_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
if(FERRY_TOOLS OR FERRY_TESTS)
  include(cmake/Programs.cmake)
endif()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes>"
  "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${FERRY_WERROR}>>:-Werror>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${FERRY_WERROR}>>:-Werror=all-warnings>")
if(FERRY_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-fsanitize=${FERRY_SANITIZE};-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${FERRY_SANITIZE})
endif()

add_subdirectory(src)

if(FERRY_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(FERRY_PYTHON)
  add_subdirectory(python)
endif()
if(FERRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/Install.cmake)
