# One program holds every case. Each CTest test runs a choice of them under one set of settings.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(harness ${CMAKE_CURRENT_SOURCE_DIR}/../harness)

add_library(test_cases OBJECT
  arguments.c backlogs.c basics.c batches.c claims.c containers.c deadlines.c devices.c diagnosis.c
  enqueue_batch.c faults.c forks.c guest.c layouts.c leftovers.c lengths.c limits.c matching.c
  matrix.c memory.c model.c modes.c ordering.c polling.c progress.c short_failures.c slots.c split.c
  stops.c teardown.c threads.c waiting.c events.c recalls.c small_failures.c buffered.c)
target_link_libraries(test_cases PUBLIC test_harness PkgConfig::UCX)

add_executable(ferry-test ${harness}/main.c)
target_link_libraries(ferry-test PRIVATE test_cases ferry)

add_library(ferry-test-module MODULE ${harness}/runner.c)
target_link_libraries(ferry-test-module PRIVATE test_cases ferry)
add_executable(ferry-test-late ${harness}/late_main.c)
add_dependencies(ferry-test-late ferry-test-module)
target_include_directories(ferry-test-late PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ferry-test-late PRIVATE TEST_MODULE="$<TARGET_FILE:ferry-test-module>")
target_link_libraries(ferry-test-late PRIVATE ${CMAKE_DL_LIBS})

add_executable(ferry-test-injection ${harness}/main.c injection.c wrappers.c)
target_link_libraries(ferry-test-injection PRIVATE test_harness ferry_static PkgConfig::UCX)
foreach(function malloc calloc realloc posix_memalign free shmget shmat shmdt pthread_create
    ucp_config_read ucp_init_version ucp_worker_create ucp_worker_set_am_recv_handler
    ucp_worker_get_efd ucp_worker_get_address ucp_ep_create ucp_cleanup ucp_config_release)
  target_link_options(ferry-test-injection PRIVATE LINKER:--wrap=${function})
endforeach()

if(FERRY_HAVE_CUDA)
  target_link_libraries(ferry-test-injection PRIVATE CUDA::cudart_static)
  target_sources(test_cases PRIVATE cuda.c parking.c polling_cuda.c replays.c)
  target_link_libraries(ferry-test PRIVATE CUDA::cudart_static)
  target_link_libraries(ferry-test-module PRIVATE CUDA::cudart)
  target_link_libraries(ferry-test-late PRIVATE CUDA::cudart)
  target_compile_definitions(ferry-test-late PRIVATE TEST_WITH_CUDA)
endif()

# A suite that is seldom run would keep a dead pattern for long, so its cases are at least listed.
function(check_patterns name program)
  if(FERRY_HAVE_CUDA OR NOT name MATCHES "^gpu")
    add_test(NAME patterns.${name} COMMAND ${program} --list ${ARGN})
  endif()
endfunction()

# suite(<cpu|gpu>.<name> [PROGRAM target] [FULL] [ENV NAME=value...] [LABELS...] CASES pattern...)
function(suite name)
  cmake_parse_arguments(arg "FULL" "PROGRAM" "ENV;LABELS;CASES" ${ARGN})
  if(NOT arg_PROGRAM)
    set(arg_PROGRAM ferry-test)
  endif()
  # A suite that kills ranks on a GPU has a twin that polls without MPS; see unit/isolated.c.
  if(FERRY_HAVE_CUDA AND name MATCHES "^gpu.faults" AND NOT TEST_ISOLATED=on IN_LIST arg_ENV)
    string(REGEX REPLACE "^ferry-test$" ferry-test-isolated program ${arg_PROGRAM})
    suite(${name}_poll PROGRAM ${program} ENV ${arg_ENV} FERRY_WAIT=poll TEST_ISOLATED=on
      CASES ${arg_CASES})
  endif()
  set(timeout 600)
  if(CMAKE_CROSSCOMPILING)
    set(timeout 3600)
  endif()
  if(name MATCHES "^gpu")
    list(PREPEND arg_CASES --device=cuda)
    list(APPEND arg_LABELS gpu)
    set(timeout 150)
  endif()
  if(arg_FULL)
    list(PREPEND arg_CASES --full)
    list(APPEND arg_LABELS long)
    set(timeout 3600)
  endif()
  # Under these settings alone frames go through rings, and UCX does what it does without them.
  set(for_ucx ${arg_ENV})
  list(FILTER for_ucx EXCLUDE REGEX
       "^(FERRY_(CPU_QUEUE=|WAIT=|HOST_WAITS=|IPC=|ROUTE=ipc|ROUTE=host)|CUDA_)")
  if(arg_ENV AND NOT for_ucx AND name MATCHES "^cpu")
    list(APPEND arg_LABELS variant)
  endif()
  # UCX touches 512 receive buffers as each worker starts, which is a fifth of a suite's time. That
  # default stays where frames need them, where resources are counted, and in one plain suite.
  if(name MATCHES "^cpu" AND NOT arg_FULL AND NOT arg_ENV MATCHES "UCX_TLS|RINGS=off|ROUTE=direct"
     AND NOT name MATCHES "^cpu.(default|guest|injection|faults_shared_queue)$")
    list(APPEND arg_ENV UCX_MM_RX_BUFS_GROW=32)
  endif()
  add_test(NAME ${name} COMMAND ${arg_PROGRAM} ${arg_CASES})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${arg_ENV}" LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT ${timeout}
    RUN_SERIAL ${arg_FULL})
  if(arg_FULL)
    check_patterns(${name} ${arg_PROGRAM} ${arg_CASES})
  endif()
endfunction()

# The cases whose outcome depends on the route, and the few that touch each path of a fallback.
set(routed batches enqueue_batch claims layouts matrix matching lengths ordering progress waiting
           memory)
set(fallback layouts.any_layout*device_to_device claims matrix.sizes*device matrix.every_pair_of_memory matrix.everyone*/3 matrix.a_chain*/2
             lengths*device_to_device lengths.a_misfit ordering progress.one_sides*device
             progress.every_rank*/3 progress.a_host_far matching.a_rank_sends*/1 waiting*device)
set(faults faults.a_killed faults.a_stopped*streaming faults.a_peer_killed*/enqueue
           faults.a_peer_stopped deadlines.buffers)
set(tcp UCX_TLS=tcp FERRY_TCP_THREADS=0)
set(tcp_threads UCX_TLS=tcp FERRY_TCP_THREADS=3)
set(staged FERRY_ROUTE=staged)
set(poll FERRY_WAIT=poll)

set(one_queue FERRY_CPU_QUEUE=16)
suite(cpu.calls CASES arguments basics devices)
suite(cpu.default CASES ${routed})
suite(cpu.one_queue ENV ${one_queue} CASES ${routed})
suite(cpu.staged_tcp ENV ${staged} ${tcp} CASES ${routed})
suite(cpu.staged_tcp_threads ENV ${staged} ${tcp_threads} CASES ${fallback} guest.idle)
suite(cpu.staged_one_queue ENV ${staged} ${one_queue} CASES ${fallback})
suite(cpu.ipc_tcp ENV FERRY_ROUTE=ipc ${tcp} CASES ${fallback})
suite(cpu.without_rings ENV FERRY_RINGS=off CASES ${fallback})
suite(cpu.direct ENV FERRY_ROUTE=direct CASES ${fallback})
suite(cpu.host ENV FERRY_ROUTE=host CASES ${fallback})
suite(cpu.host_waits ENV FERRY_HOST_WAITS=on CASES ${fallback})
foreach(ipc stand-in pull-only)
  suite(cpu.ipc_${ipc} ENV FERRY_IPC=${ipc} ${one_queue} CASES ${fallback})
endforeach()
foreach(ipc no-map off)
  suite(cpu.ipc_${ipc} ENV FERRY_IPC=${ipc} CASES ${fallback})
endforeach()
suite(cpu.communicators CASES split diagnosis teardown threads model)
suite(cpu.communicators_one_queue ENV ${one_queue} CASES teardown.destroy teardown.abort threads model)
foreach(connections tcp tcp_threads)
  suite(cpu.communicators_staged_${connections} ENV ${staged} ${${connections}}
    CASES diagnosis.peer_info teardown.buffered teardown.destroy teardown.abort threads model)
endforeach()
suite(cpu.faults CASES faults deadlines !faults.a_sender_stopped)
suite(cpu.faults_shared_queue CASES faults.a_sender_stopped)
suite(cpu.faults_one_queue ENV ${one_queue} CASES ${faults})
suite(cpu.faults_staged_tcp ENV ${staged} ${tcp} CASES ${faults} faults.a_sender_stopped)
suite(cpu.faults_tcp_threads ENV ${staged} ${tcp_threads}
  CASES faults*streaming deadlines.buffers teardown.a_process)
suite(cpu.faults_direct ENV FERRY_ROUTE=direct CASES ${faults})
suite(cpu.guest CASES guest limits containers forks)
suite(cpu.forks_tcp ENV ${staged} ${tcp_threads} CASES forks.a_child_is)
suite(cpu.stops CASES stops)
suite(cpu.backlogs LABELS variant CASES backlogs)
suite(cpu.injection PROGRAM ferry-test-injection CASES injection)
suite(cpu.loaded_late PROGRAM ferry-test-late CASES matrix.a_few memory.a_new_allocation)
suite(cpu.slots LABELS variant CASES slots short_failures)
suite(cpu.slots_one_queue ENV ${one_queue} CASES slots short_failures)
suite(cpu.buffered LABELS sanitize CASES buffered)
suite(cpu.buffered_staged ENV ${staged} CASES buffered.the_buffer)
suite(gpu.buffered CASES buffered)

# What a server needs: failures that stay small, cancelled sends, and event loops.
set(alone small_failures recalls events)
suite(cpu.alone CASES ${alone})
suite(cpu.alone_poll LABELS sanitize ENV ${poll} ${one_queue} CASES ${alone})
suite(cpu.alone_staged_tcp ENV ${staged} ${tcp} CASES ${alone})
suite(cpu.alone_bounce ENV FERRY_IPC=stand-in ${one_queue} CASES ${alone})
suite(cpu.alone_direct ENV FERRY_ROUTE=direct CASES ${alone})

# The cases of polling.c choose their modes themselves. The others take the variable.
suite(cpu.polling LABELS variant CASES polling)
suite(cpu.poll ENV ${poll} CASES ${routed} slots short_failures)
suite(cpu.poll_one_queue ENV ${poll} ${one_queue}
  CASES ${fallback} enqueue_batch polling slots short_failures model)
suite(cpu.poll_staged_tcp ENV ${poll} ${staged} ${tcp}
  CASES ${fallback} enqueue_batch polling short_failures)
suite(cpu.poll_bounce ENV ${poll} FERRY_IPC=stand-in CASES ${fallback} enqueue_batch)
suite(cpu.poll_communicators ENV ${poll} CASES split teardown threads model)
suite(cpu.poll_faults ENV ${poll} CASES ${faults} deadlines stops.a_sender backlogs.one_flush)
# These two programs are built in ../unit.
suite(cpu.poll_graphs PROGRAM ferry-test-graphs ENV ${poll} LABELS sanitize CASES graphs)
suite(cpu.poll_lock_rule PROGRAM ferry-test-engine LABELS variant ENV ${poll} FERRY_LOG=info
  CASES enqueue_batch polling slots short_failures model*/3)

suite(cpu.long FULL CASES *)
suite(cpu.long_poll FULL ENV ${poll} CASES progress model)
suite(cpu.long_one_queue FULL ENV ${one_queue} CASES model)
suite(cpu.long_staged_tcp FULL ENV ${staged} ${tcp} CASES lengths*device_to_device progress)
suite(cpu.long_tcp_threads FULL ENV ${staged} ${tcp_threads} CASES lengths*device_to_device progress model)

if(FERRY_SANITIZE)
  set(quick layouts claims matrix.a_few matrix.everyone*/3 matrix.a_chain*/2 lengths.a_misfit lengths.a_long*/device_to_device
            teardown.destroy teardown.abort threads deadlines.buffers faults.a_killed*streaming model*/3)
  suite(cpu.sanitize_calls LABELS sanitize
    CASES arguments basics devices waiting split diagnosis teardown.blocked teardown.buffered)
  suite(cpu.sanitize_ipc LABELS sanitize CASES ${quick} matching.a_rank_sends*/1)
  suite(cpu.sanitize_staged LABELS sanitize ENV ${staged} ${tcp_threads} ${one_queue} CASES ${quick})
  suite(cpu.sanitize_slots LABELS sanitize CASES slots short_failures*/short short_failures.an_aborted)
  suite(cpu.sanitize_poll LABELS sanitize ENV ${poll}
    CASES polling slots short_failures enqueue_batch.batches_follow*/2 enqueue_batch.a_receive
          teardown.destroy teardown.abort threads model*/3 !slots.a_matched*mixed)
endif()

# Without MPS the ranks take turns on the GPU, so each variant has only what is special to it.
# scripts/gpu-check runs them with FERRY_WAIT=poll too.
set(one_queue CUDA_DEVICE_MAX_CONNECTIONS=1)
suite(gpu.default CASES ${routed})
suite(gpu.one_queue ENV ${one_queue} CASES ${routed} parking cuda.the_legacy cuda.pool)
suite(gpu.staged_tcp ENV ${staged} ${tcp_threads} CASES ${fallback} matrix.every_pair*device_to_device parking)
suite(gpu.staged_one_queue ENV ${staged} ${one_queue} CASES ${fallback} parking)
suite(gpu.calls CASES arguments basics devices cuda parking)
# Otherwise UCX exports a dma-buf for every 8 KiB that it copies, which only a NIC could use.
suite(gpu.direct ENV FERRY_ROUTE=direct UCX_CUDA_COPY_DMABUF=no CASES ${fallback} !*/3)
foreach(ipc stand-in pull-only)
  suite(gpu.ipc_${ipc} ENV FERRY_IPC=${ipc} ${one_queue} CASES ${fallback} !*/3 !*host)
endforeach()
foreach(ipc no-map off)
  suite(gpu.ipc_${ipc} ENV FERRY_IPC=${ipc} CASES matrix.a_few progress.one*device_to_device)
endforeach()
suite(gpu.communicators CASES split diagnosis teardown threads model limits guest deadlines)
suite(gpu.faults CASES ${faults} !deadlines)
suite(gpu.faults_staged_one_queue ENV ${staged} ${tcp_threads} ${one_queue}
  CASES faults.a_killed deadlines.buffers*device teardown.abort model)
suite(gpu.faults_direct ENV FERRY_ROUTE=direct CASES faults.a_killed*streaming)
suite(gpu.alone CASES ${alone} !*killed !*.a_deadline)
suite(gpu.alone_staged ENV ${staged} ${one_queue} CASES ${alone} !*killed !*.a_deadline)
suite(gpu.slots CASES slots short_failures !slots*/exit)
suite(gpu.slots_one_queue ENV ${one_queue} CASES slots short_failures*/short !slots*/exit)
suite(gpu.faults_slots CASES slots*/exit)
suite(gpu.polling CASES polling !polling.a_killed)
suite(gpu.polling_one_queue ENV ${one_queue} CASES polling. !polling.a_killed)
suite(gpu.replays CASES replays)
suite(gpu.replays_one_queue ENV ${one_queue} CASES replays)
suite(gpu.launch_blocking ENV CUDA_LAUNCH_BLOCKING=1 CASES parking.a_stream_wait devices.copies)
suite(gpu.loaded_late PROGRAM ferry-test-late CASES matrix.a_few memory.a_new_allocation*device)
suite(gpu.long FULL CASES *)
suite(gpu.long_replays_poll FULL ENV ${poll} CASES replays)
suite(gpu.long_staged_tcp FULL ENV ${staged} ${tcp_threads} CASES lengths*device_to_device progress)

# Ferry tries CUDA calls that may fail, such as exporting a buffer, so API errors are no findings.
find_program(COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
# Memcheck knows only the memory that was mapped when a kernel was launched, so on the IPC route the
# host waits, and launches once the peer's buffer is mapped.
set(memcheck_auto FERRY_HOST_WAITS=on)
set(memcheck_staged FERRY_ROUTE=staged)
set(memcheck_cases matrix.a_few matrix.every_misalignment layouts.any_layout*device_to_device
    lengths.a_long*/device_to_device lengths.a_misfit*/device_long teardown.abort*/device)
check_patterns(gpu.memcheck ferry-test --device=cuda ${memcheck_cases})
foreach(route auto staged)
  if(COMPUTE_SANITIZER)
    add_test(NAME gpu.memcheck_${route} COMMAND ${COMPUTE_SANITIZER} --tool memcheck
      --target-processes all --report-api-errors no --error-exitcode 1
      $<TARGET_FILE:ferry-test> --device=cuda --slowdown=4 ${memcheck_cases})
  else()
    add_test(NAME gpu.memcheck_${route} COMMAND sh -c "echo skipped: compute-sanitizer was not found && exit 77")
  endif()
  set_tests_properties(gpu.memcheck_${route} PROPERTIES
    ENVIRONMENT "${memcheck_${route}}" LABELS "gpu;long;memcheck" SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()
