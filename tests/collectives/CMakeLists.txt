set(CMAKE_CUDA_RUNTIME_LIBRARY None)
add_executable(ferry-test-collectives ../harness/main.c errors.c float8.c hosts.c model.c names.c
  order.c posted.c premul.c results.c trial.c)
target_include_directories(ferry-test-collectives PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ferry-test-collectives PRIVATE test_harness ferry m)
if(FERRY_HAVE_CUDA)
  target_link_libraries(ferry-test-collectives PRIVATE CUDA::cudart_static)
endif()

# suite() comes from the tests of the transfers.
function(collectives name)
  suite(${name} PROGRAM ferry-test-collectives ${ARGN})
endfunction()

set(routed results.every_collective/3/device results.megabytes order.the_host
  results.uneven_gathers/3/device_stream premul.every_call/3/device_stream)
collectives(cpu.collectives LABELS variant CASES results float8 premul order errors)
collectives(cpu.collectives_hosts CASES hosts)
collectives(cpu.collectives_hosts_poll ENV FERRY_WAIT=poll FERRY_CPU_QUEUE=16 CASES hosts*/aabcc)
collectives(cpu.collectives_one_queue ENV FERRY_CPU_QUEUE=16 CASES ${routed} errors.sizes*stream)
collectives(cpu.collectives_staged_tcp ENV FERRY_ROUTE=staged UCX_TLS=tcp
  CASES ${routed} errors.sizes*stream)
collectives(cpu.collectives_bounce ENV FERRY_IPC=stand-in CASES ${routed})
collectives(cpu.collectives_direct ENV FERRY_ROUTE=direct CASES ${routed} errors.sizes*stream)
collectives(cpu.collectives_poll ENV FERRY_WAIT=poll CASES ${routed} results.ranks_may
  results.at_the_limit order errors)
foreach(wait park poll)
  collectives(cpu.collectives_unmapped_${wait} ENV FERRY_IPC=no-map FERRY_WAIT=${wait}
    CASES results.odd*/3 results.megabytes)
endforeach()
# These cases need a queue that takes a whole batch without blocking the host.
set(posted_order posted.it_holds posted.a_later posted.later posted.a_stream)
collectives(cpu.posted LABELS variant CASES posted)
collectives(cpu.posted_one_queue ENV FERRY_CPU_QUEUE=64 CASES ${posted_order})
collectives(cpu.posted_poll ENV FERRY_WAIT=poll FERRY_CPU_QUEUE=64
  CASES ${posted_order} posted.every*/3/host)
collectives(cpu.posted_staged_tcp ENV FERRY_ROUTE=staged UCX_TLS=tcp FERRY_CPU_QUEUE=64
  CASES ${posted_order})
collectives(cpu.posted_direct ENV FERRY_ROUTE=direct CASES posted.it_holds posted.later)
if(FERRY_SANITIZE)
  collectives(cpu.sanitize_posted LABELS sanitize CASES posted !posted.every)
  collectives(cpu.sanitize_collectives LABELS sanitize
    CASES results.every_collective/3 results.odd*/3 results.uneven errors.bad errors.sizes
      premul.every_call/3 premul.bad hosts*/aabbb hosts.one_rank)
endif()

# Without MPS the ranks take turns on the GPU, so these have only what is special to it.
collectives(gpu.collectives
  CASES results float8 premul order errors !*/1 !*/host !*collective/2 !*odd*/2)
collectives(gpu.posted CASES posted !posted.every*/1/* !posted.*/host*)
collectives(gpu.posted_one_queue ENV CUDA_DEVICE_MAX_CONNECTIONS=1 CASES ${posted_order})
collectives(gpu.collectives_hosts CASES hosts*/aabbb hosts.a_carry)
collectives(gpu.collectives_staged_one_queue
  ENV FERRY_ROUTE=staged UCX_TLS=tcp CUDA_DEVICE_MAX_CONNECTIONS=1
  CASES results.every_collective/2/device results.megabytes)

if(FERRY_HAVE_MPI)
  add_executable(collectives-against-mpi against_mpi.c model.c)
  target_include_directories(collectives-against-mpi PRIVATE ../harness)
  target_link_libraries(collectives-against-mpi PRIVATE ferry MPI::MPI_C m)
  add_test(NAME cpu.collectives_against_mpi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/against_mpi.sh
           ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:collectives-against-mpi>)
else()
  add_test(NAME cpu.collectives_against_mpi COMMAND sh -c "echo skipped: this build has no MPI && exit 77")
endif()
set_tests_properties(cpu.collectives_against_mpi PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
