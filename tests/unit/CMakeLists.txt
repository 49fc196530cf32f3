# Tests that need the library's insides.
add_executable(ferry-test-ring ring.c ${PROJECT_SOURCE_DIR}/src/comm/transport/ring.c)
target_link_libraries(ferry-test-ring PRIVATE ferry_base)
add_test(NAME unit.ring COMMAND ferry-test-ring)
set_tests_properties(unit.ring PROPERTIES LABELS sanitize TIMEOUT 120)

add_executable(ferry-test-naps naps.c)
target_link_libraries(ferry-test-naps PRIVATE ferry_base)
foreach(function clock_gettime nanosleep sched_yield sysinfo get_nprocs)
  target_link_options(ferry-test-naps PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME unit.naps COMMAND ferry-test-naps)

if(FERRY_HAVE_CUDA)
  add_executable(ferry-test-images images.c)
  foreach(name collectives exchange kernels window)
    add_test(NAME unit.image_${name} COMMAND ferry-test-images
      ${PROJECT_BINARY_DIR}/src/${name}.fatbin ${FERRY_CUDA_ARCHITECTURES})
  endforeach()
  suite(gpu.long_from_ptx FULL ENV CUDA_FORCE_PTX_JIT=1 CASES matrix.a_chain*/2)
endif()

if(FERRY_HAVE_CUDA)
  add_library(test_isolated OBJECT isolated.c)
  target_include_directories(test_isolated PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/include)
  target_link_options(test_isolated INTERFACE LINKER:--wrap=fy_gpus_taking_turns)
endif()

# inside_test(<program> source... WRAP function...)
function(inside_test program)
  cmake_parse_arguments(arg "" "" WRAP ${ARGN})
  add_executable(${program} ../harness/main.c ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${program} PRIVATE test_harness ferry_static)
  list(TRANSFORM arg_WRAP PREPEND LINKER:--wrap=)
  target_link_options(${program} PRIVATE ${arg_WRAP})
  if(FERRY_HAVE_CUDA)
    target_link_libraries(${program} PRIVATE CUDA::cudart_static test_isolated)
  endif()
endfunction()

inside_test(ferry-test-graphs graphs.c holds.c recorder.c remaps.c
  WRAP fy_stream_resolve fy_capture_follow)
use_pieces(ferry-test-graphs)
suite(cpu.remaps PROGRAM ferry-test-graphs CASES remaps)
suite(gpu.remaps PROGRAM ferry-test-graphs CASES remaps)
function(graph_suite name)
  suite(cpu.graphs_${name} PROGRAM ferry-test-graphs ENV ${ARGN} LABELS sanitize CASES graphs)
  suite(gpu.graphs_${name} PROGRAM ferry-test-graphs ENV ${ARGN} CASES graphs)
endfunction()
graph_suite(ipc FERRY_ROUTE=ipc)
graph_suite(bounce FERRY_IPC=stand-in FERRY_CPU_QUEUE=16 CUDA_DEVICE_MAX_CONNECTIONS=1)
graph_suite(staged FERRY_ROUTE=staged UCX_TLS=tcp)
suite(cpu.holds PROGRAM ferry-test-graphs LABELS sanitize CASES holds)
suite(cpu.holds_poll PROGRAM ferry-test-graphs ENV FERRY_WAIT=poll CASES holds !holds.a_long)
suite(cpu.holds_staged PROGRAM ferry-test-graphs ENV FERRY_ROUTE=staged CASES holds*/long)
suite(gpu.holds PROGRAM ferry-test-graphs CASES holds)

inside_test(ferry-test-captures captures.c recorder.c ../collectives/names.c ../collectives/model.c
  ../collectives/trial.c posted_graphs.c WRAP fy_stream_resolve fy_capture_follow)
target_link_libraries(ferry-test-captures PRIVATE m)
suite(cpu.captures PROGRAM ferry-test-captures LABELS sanitize CASES captures posted_graphs)
suite(cpu.captures_poll PROGRAM ferry-test-captures ENV FERRY_WAIT=poll FERRY_CPU_QUEUE=16
  CASES captures posted_graphs)
suite(gpu.captures PROGRAM ferry-test-captures CASES captures posted_graphs)

inside_test(ferry-test-epilogues epilogues.c ../collectives/model.c ../collectives/trial.c)
target_link_libraries(ferry-test-epilogues PRIVATE m)
suite(cpu.epilogues PROGRAM ferry-test-epilogues LABELS sanitize variant CASES epilogues)
suite(cpu.epilogues_poll PROGRAM ferry-test-epilogues LABELS sanitize ENV FERRY_WAIT=poll
  CASES epilogues)
suite(gpu.epilogues PROGRAM ferry-test-epilogues CASES epilogues)

inside_test(ferry-test-pools pools.c WRAP fy_memory_alloc fy_memory_alloc_for fy_memory_free)
suite(cpu.pools PROGRAM ferry-test-pools LABELS variant CASES pools)
suite(gpu.pools PROGRAM ferry-test-pools CASES pools)

inside_test(ferry-test-launches launches.c)
suite(cpu.launches PROGRAM ferry-test-launches LABELS sanitize variant CASES launches)
suite(gpu.launches PROGRAM ferry-test-launches CASES launches !*receiver_dies)
suite(gpu.faults_launches PROGRAM ferry-test-launches CASES launches*receiver_dies)

inside_test(ferry-test-pairs pairs.c ../launch/machine.c
  WRAP fy_routes_introduce_unlocked fy_gpus_link fy_cpu_copy)
suite(cpu.pairs PROGRAM ferry-test-pairs LABELS sanitize CASES pairs)

inside_test(ferry-test-signals signals.c recorder.c ../transfers/modes.c
  WRAP fy_stream_resolve fy_capture_follow)
suite(cpu.signals PROGRAM ferry-test-signals LABELS sanitize CASES signals)
suite(gpu.signals PROGRAM ferry-test-signals CASES signals)

inside_test(ferry-test-lanes lanes.c WRAP fy_endpoint_open fy_endpoint_send)
suite(cpu.lanes PROGRAM ferry-test-lanes LABELS sanitize CASES lanes)
suite(cpu.long_lanes PROGRAM ferry-test-lanes FULL CASES lanes)
suite(gpu.lanes PROGRAM ferry-test-lanes CASES lanes)

inside_test(ferry-test-transports transports.c
  WRAP ucp_ep_query ucp_ep_print_info ucp_context_print_info)
target_link_libraries(ferry-test-transports PRIVATE PkgConfig::UCX)
set_target_properties(ferry-test-transports PROPERTIES C_EXTENSIONS ON) # some UCX headers use `asm`
suite(cpu.transports PROGRAM ferry-test-transports LABELS sanitize CASES transports)

inside_test(ferry-test-clusters clusters.c ../launch/machine.c
  WRAP fy_gpus_in_use fy_gpus_pci_id fy_nics_can_pin fy_wake_fd_sleep_unlocked sched_getaffinity
       sched_setaffinity ucp_config_modify ucp_context_print_info ucp_init_version ucp_worker_create
       ucp_worker_get_efd)
target_link_libraries(ferry-test-clusters PRIVATE PkgConfig::UCX)
set_target_properties(ferry-test-clusters PROPERTIES C_EXTENSIONS ON)
suite(cpu.clusters PROGRAM ferry-test-clusters CASES clusters)
suite(gpu.clusters PROGRAM ferry-test-clusters CASES clusters)

# Whatever case this program runs, the ordinary ones too, is also checked against the locking rule.
inside_test(ferry-test-engine efa.c exit.c fabric.c fallback.c lock_check.c staging.c stalls.c
  WRAP fy_core_init fy_device_init fy_copy_desc_run fy_log fy_memory_classify fy_stream_resolve
       pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock pthread_mutex_destroy
       fy_progress_stop_unlocked fy_endpoint_medium fy_worker_fetch fy_link_send
       fy_context_resources fy_endpoint_send ucp_mem_map ucp_mem_unmap)
target_link_options(ferry-test-engine PRIVATE LINKER:--export-dynamic-symbol=process_vm_readv)
target_link_libraries(ferry-test-engine PRIVATE test_cases)
set(own_cases fallback lock_check staging stalls)
set(each_path layouts.any_layout* claims matrix.a_few matrix.every_pair_of_memory lengths.a_misfit
              progress.one_sides*device memory.a_new_allocation teardown.abort deadlines.buffers)
suite(cpu.engine PROGRAM ferry-test-engine LABELS sanitize CASES ${own_cases} exit)
suite(cpu.lock_rule PROGRAM ferry-test-engine ENV FERRY_LOG=info CASES ${each_path}
  batches split waiting teardown.destroy faults.a_killed*streaming model*/3)
suite(gpu.engine PROGRAM ferry-test-engine CASES ${own_cases} ${each_path})

# Under MPS a rank that is killed in a kernel faults the others, so these poll without it.
if(FERRY_HAVE_CUDA)
  inside_test(ferry-test-isolated)
  target_link_libraries(ferry-test-isolated PRIVATE test_cases)
  suite(gpu.faults_polling_peer PROGRAM ferry-test-isolated ENV TEST_ISOLATED=on
    CASES polling.a_killed)
endif()

set(fabric TEST_FABRIC=on UCX_TLS=tcp FERRY_ROUTE=staged)
suite(cpu.fabric PROGRAM ferry-test-engine ENV ${fabric}
  CASES fabric matrix.a_few lengths*device_to_device lengths.a_misfit ordering
        faults.a_killed faults.a_stopped*streaming teardown.destroy teardown.abort model*/3)
if(UCX_VERSION VERSION_GREATER_EQUAL 1.20)
  suite(cpu.efa PROGRAM ferry-test-engine
    ENV TEST_FABRIC=on TEST_SRD=on UCX_TLS=sysv,cma FERRY_RINGS=off FERRY_ROUTE=staged
    CASES efa matrix.a_few lengths.a_misfit faults.a_killed*streaming teardown.abort)
endif()
suite(gpu.fabric PROGRAM ferry-test-engine ENV ${fabric} CASES fabric matrix.a_few)
