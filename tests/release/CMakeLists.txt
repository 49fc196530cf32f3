# What a release promises to those who build on it. These share the helpers of tests/tools.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(NOT FERRY_TOOLS OR NOT FERRY_INSTALL OR FERRY_SANITIZE OR NOT Python3_FOUND OR CMAKE_CROSSCOMPILING)
  add_test(NAME release COMMAND sh -c
    "echo 'skipped: needs FERRY_TOOLS, FERRY_INSTALL, Python 3.10, a native build and no sanitizer'; exit 77")
  set_tests_properties(release PROPERTIES LABELS release SKIP_RETURN_CODE 77)
  return()
endif()

set(environment
  TOOLS_BUILD=${PROJECT_BINARY_DIR} TOOLS_VERSION=${PROJECT_VERSION} TOOLS_MPIRUN= TOOLS_SANITIZE=
  TOOLS_CMAKE=${CMAKE_COMMAND} RELEASE_CPACK=${CMAKE_CPACK_COMMAND} RELEASE_CONFIG=$<CONFIG>
  RELEASE_CUDA=$<BOOL:${FERRY_HAVE_CUDA}> RELEASE_NVCC=${CMAKE_CUDA_COMPILER}
  RELEASE_MPI_HEADERS=${MPI_C_HEADER_DIR}
  PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/tools PYTHONDONTWRITEBYTECODE=1)

foreach(name abi.Exports abi.Baseline abi.Changes compatibility.Releases
             cpp.Header layers.Faults layers.Project links.Links
             listings.Listings listings.Readme listings.ReadmeOnGpu
             packages.Tarball packages.Deb subproject.FetchContent)
  string(TOLOWER release.${name} test)
  add_test(NAME ${test} COMMAND Python3::Interpreter ${unittests} test_${name})
  set_tests_properties(${test} PROPERTIES
    ENVIRONMENT "${environment}" LABELS release SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
set_tests_properties(release.listings.readmeongpu PROPERTIES LABELS gpu)

enable_language(CXX)
add_executable(ferry-test-owners owners.cpp)
target_compile_features(ferry-test-owners PRIVATE cxx_std_20)
target_compile_options(ferry-test-owners PRIVATE -Wall -Wextra -Wshadow -pedantic
  $<$<BOOL:${FERRY_WERROR}>:-Werror>)
target_link_libraries(ferry-test-owners PRIVATE ferry)

add_test(NAME release.aarch64
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/aarch64.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/aarch64)
set_tests_properties(release.aarch64 PROPERTIES
  LABELS "arm;long" SKIP_RETURN_CODE 77 TIMEOUT 14400 RUN_SERIAL ON)
