# Tests that need the library's insides.
add_executable(ferry-test-ring ring.c ${PROJECT_SOURCE_DIR}/src/comm/ring.c)
target_link_libraries(ferry-test-ring PRIVATE ferry_base)
add_test(NAME unit.ring COMMAND ferry-test-ring)
set_tests_properties(unit.ring PROPERTIES LABELS sanitize TIMEOUT 120)

add_executable(ferry-test-graphs ../harness/main.c graphs.c recorder.c)
target_include_directories(ferry-test-graphs PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferry-test-graphs PRIVATE test_harness ferry_static)
target_link_options(ferry-test-graphs PRIVATE
  LINKER:--wrap=fy_stream_resolve LINKER:--wrap=fy_cuda_graph_follow)
if(FERRY_HAVE_CUDA)
  target_link_libraries(ferry-test-graphs PRIVATE CUDA::cudart_static)
endif()

function(graph_suite name)
  add_test(NAME cpu.graphs_${name} COMMAND ferry-test-graphs graphs)
  add_test(NAME gpu.graphs_${name} COMMAND ferry-test-graphs --device=cuda graphs)
  set_tests_properties(cpu.graphs_${name} gpu.graphs_${name} PROPERTIES
    ENVIRONMENT "${ARGN}" SKIP_RETURN_CODE 77 TIMEOUT 300)
  set_tests_properties(cpu.graphs_${name} PROPERTIES LABELS sanitize)
  set_tests_properties(gpu.graphs_${name} PROPERTIES LABELS gpu)
endfunction()

graph_suite(ipc)
graph_suite(stand_in FERRY_IPC=stand-in FERRY_CPU_QUEUE=16 CUDA_DEVICE_MAX_CONNECTIONS=1)
graph_suite(staged FERRY_ROUTE=staged UCX_TLS=tcp)
