# Tests that need the library's insides.
add_executable(ferry-test-ring ring.c ${PROJECT_SOURCE_DIR}/src/comm/ring.c)
target_link_libraries(ferry-test-ring PRIVATE ferry_base)
add_test(NAME unit.ring COMMAND ferry-test-ring)
set_tests_properties(unit.ring PROPERTIES LABELS sanitize TIMEOUT 120)

# inside_test(<program> source... WRAP function...)
function(inside_test program)
  cmake_parse_arguments(arg "" "" WRAP ${ARGN})
  add_executable(${program} ../harness/main.c ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${program} PRIVATE test_harness ferry_static)
  list(TRANSFORM arg_WRAP PREPEND LINKER:--wrap=)
  target_link_options(${program} PRIVATE ${arg_WRAP})
  if(FERRY_HAVE_CUDA)
    target_link_libraries(${program} PRIVATE CUDA::cudart_static)
  endif()
endfunction()

inside_test(ferry-test-graphs graphs.c recorder.c WRAP fy_stream_resolve fy_capture_follow)
function(graph_suite name)
  suite(cpu.graphs_${name} PROGRAM ferry-test-graphs ENV ${ARGN} LABELS sanitize CASES graphs)
  suite(gpu.graphs_${name} PROGRAM ferry-test-graphs ENV ${ARGN} CASES graphs)
endfunction()
graph_suite(ipc FERRY_ROUTE=ipc)
graph_suite(stand_in FERRY_IPC=stand-in FERRY_CPU_QUEUE=16 CUDA_DEVICE_MAX_CONNECTIONS=1)
graph_suite(staged FERRY_ROUTE=staged UCX_TLS=tcp)

inside_test(ferry-test-pools pools.c WRAP fy_memory_alloc fy_memory_alloc_for fy_memory_free)
suite(cpu.pools PROGRAM ferry-test-pools CASES pools)
suite(gpu.pools PROGRAM ferry-test-pools CASES pools)

inside_test(ferry-test-launches launches.c)
suite(cpu.launches PROGRAM ferry-test-launches LABELS sanitize CASES launches)
suite(gpu.launches PROGRAM ferry-test-launches CASES launches)

inside_test(ferry-test-porters porters.c WRAP fy_endpoint_open fy_endpoint_send)
suite(cpu.porters PROGRAM ferry-test-porters LABELS sanitize CASES porters)
suite(cpu.long_porters PROGRAM ferry-test-porters FULL CASES porters)
suite(gpu.porters PROGRAM ferry-test-porters CASES porters)

inside_test(ferry-test-transports transports.c
  WRAP ucp_ep_query ucp_ep_print_info ucp_context_print_info)
target_link_libraries(ferry-test-transports PRIVATE PkgConfig::UCX)
set_target_properties(ferry-test-transports PROPERTIES C_EXTENSIONS ON) # some UCX headers use `asm`
suite(cpu.transports PROGRAM ferry-test-transports LABELS sanitize CASES transports)
