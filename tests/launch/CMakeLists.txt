# Settings, launchers and the bootstrap. The C tests look inside; the Python tests start real
# processes that use the public API.
function(launch_unit name source)
  add_executable(launch-${name} ${source})
  target_link_libraries(launch-${name} PRIVATE ferry_bootstrap ferry_base)
  add_test(NAME launch.${name} COMMAND launch-${name} ${ARGN})
  set_tests_properties(launch.${name} PROPERTIES TIMEOUT 60)
endfunction()

set(page ${PROJECT_SOURCE_DIR}/docs/settings.md)
launch_unit(settings settings_test.c)
launch_unit(settings-page settings_page.c check ${page})
launch_unit(launchers launcher_test.c)
launch_unit(exchange exchange_test.c)
launch_unit(gpu-sharing gpu_sharing_test.c)
target_sources(launch-gpu-sharing PRIVATE ${PROJECT_SOURCE_DIR}/src/comm/transport/gpu_sharing.c
                                          ${PROJECT_SOURCE_DIR}/src/comm/request/wait_mode.c)
add_custom_target(settings-page COMMAND launch-settings-page write ${page})

pkg_check_modules(PMIX QUIET pmix)
find_path(PMIX_HEADER_DIR pmix.h HINTS ${PMIX_INCLUDE_DIRS})
if(PMIX_HEADER_DIR)
  launch_unit(pmix-abi pmix_abi_test.c)
  target_include_directories(launch-pmix-abi SYSTEM PRIVATE ${PMIX_HEADER_DIR})
endif()

add_executable(launch-rank rank.c)
target_link_libraries(launch-rank PRIVATE ferry)
add_executable(launch-local-rank local_rank.c)
target_link_libraries(launch-local-rank PRIVATE ferry)
set(environment FERRY_TEST_RANK=$<TARGET_FILE:launch-rank>
                FERRY_TEST_LOCAL_RANK=$<TARGET_FILE:launch-local-rank>
                FERRY_TEST_LIBRARY=$<TARGET_FILE:ferry> FERRY_TEST_SANITIZE=${FERRY_SANITIZE})

if(FERRY_HAVE_MPI)
  add_executable(launch-mpi-rank mpi_rank.c)
  target_link_libraries(launch-mpi-rank PRIVATE ferry MPI::MPI_C)
  target_compile_options(launch-mpi-rank PRIVATE -pedantic-errors)
  list(APPEND environment FERRY_TEST_MPI_RANK=$<TARGET_FILE:launch-mpi-rank>
       FERRY_TEST_MPIRUN=${MPIEXEC_EXECUTABLE})

  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
    add_library(launch-mpi-header OBJECT mpi_header.cpp)
    target_include_directories(launch-mpi-header PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(launch-mpi-header SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
    target_compile_options(launch-mpi-header PRIVATE -Wall -Wextra -pedantic-errors)
    set_target_properties(launch-mpi-header PROPERTIES CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  endif()
endif()

find_package(Python3 3.8 QUIET COMPONENTS Interpreter)

# launch_cases(<file> <class> [<label>...]) runs one class of test_<file>.py.
function(launch_cases file class)
  string(TOLOWER launch.${file}.${class} name)
  if(Python3_FOUND)
    add_test(NAME ${name}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${file}.py ${class})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo skipped: needs Python 3.8; exit 77")
  endif()
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" LABELS "${ARGN}"
                       SKIP_RETURN_CODE 77 TIMEOUT 400)
endfunction()

launch_cases(tcp Starts)
launch_cases(tcp Failures)
launch_cases(tcp Spellings netns)
launch_cases(tcp Torch netns)
launch_cases(tcp Torchrun netns long)
launch_cases(tcp Scale long)
launch_cases(mpirun Pmix)
launch_cases(mpirun WithMpi)
launch_cases(others Others)
launch_cases(mpich Hydra mpich)
launch_cases(mpich HydraWithMpi mpich)
launch_cases(mpich HydraOnHosts mpich netns)
add_executable(launch-collective-rank collective_rank.c)
target_link_libraries(launch-collective-rank PRIVATE ferry)
list(APPEND environment FERRY_TEST_COLLECTIVE_RANK=$<TARGET_FILE:launch-collective-rank>)
launch_cases(traffic Bytes netns)
launch_cases(traffic Peers netns long)
launch_cases(slurm Slurm slurm long)
launch_cases(hosts Routes netns)
launch_cases(hosts Faults netns)
launch_cases(hosts Patience netns long)
