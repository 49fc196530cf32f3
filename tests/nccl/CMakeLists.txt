# The layer that stands in for NCCL.
if(NOT FERRY_NCCL)
  return()
endif()

inside_test(ferry-test-nccl collectives.c failures.c groups.c linked.c rings.c starts.c support.c
  ../collectives/model.c ../unit/recorder.c
  WRAP fy_stream_resolve fy_capture_follow fy_ring_write fy_ring_peek)
target_link_libraries(ferry-test-nccl PRIVATE ferry_nccl_objects m)

# The layer takes a GPU if there is one.
function(nccl_suite name)
  set(variables NCCL_SOCKET_IFNAME=lo)
  if(name MATCHES "^cpu")
    list(APPEND variables FERRY_CUDA=off)
  endif()
  suite(${name} PROGRAM ferry-test-nccl ${ARGN})
  foreach(test ${name} ${name}_poll)
    if(TEST ${test})
      set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${variables})
    endif()
  endforeach()
endfunction()

set(kills starts.survivors failures.calls_to)
set(spared !starts.survivors !failures.calls_to)
nccl_suite(cpu.nccl LABELS sanitize CASES collectives groups starts failures)
nccl_suite(cpu.nccl_one_queue ENV FERRY_CPU_QUEUE=64 FERRY_WAIT=park
  CASES groups.both*/8 groups.a_group groups.one_thread failures.a_wrong)
nccl_suite(cpu.nccl_staged_tcp ENV FERRY_ROUTE=staged UCX_TLS=tcp
  CASES groups.both*/512K starts.groups failures.a_wrong*late)
nccl_suite(gpu.nccl CASES collectives groups starts failures ${spared})
nccl_suite(gpu.nccl_one_queue ENV CUDA_DEVICE_MAX_CONNECTIONS=1 CASES groups failures.a_wrong)
nccl_suite(gpu.faults_nccl CASES ${kills})

# A run path of the old kind wins over an NCCL in LD_LIBRARY_PATH.
add_executable(ferry-nccl-cost cost.c)
target_link_libraries(ferry-nccl-cost PRIVATE ferry_nccl ferry)
target_link_options(ferry-nccl-cost PRIVATE LINKER:--disable-new-dtags)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
set(environment ${tools_environment}
  PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/tools)

# program_test(<name> <module>.<class> [label...])
function(program_test name class)
  if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME ${name} COMMAND Python3::Interpreter ${unittests} ${class})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo 'skipped: needs Python 3.10 and a native build'; exit 77")
  endif()
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS "${ARGN}" SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

program_test(tools.nccl_run test_run.Run)
program_test(gpu.nccl_torch test_torch.Training gpu)
program_test(gpu.faults_nccl_torch test_torch.Faults gpu)
