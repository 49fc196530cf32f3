# The rdma route. Without a NIC it runs over a stand-in; see stand_in.c. Every case is also checked
# against the locking rule.
inside_test(ferry-test-rdma choice.c puts.c registrations.c revoking.c spy.c stand_in.c unasked.c
  ../launch/machine.c ../unit/lock_check.c
  WRAP fy_rdma_choose_nic_unlocked fy_region_map fy_region_unmap fy_rma_put fy_rma_get
       fy_endpoint_close fy_cpu_copy fy_rank_locality ucp_worker_query ucp_config_modify
       fy_core_init fy_device_init fy_copy_desc_run fy_log fy_memory_classify fy_stream_resolve
       pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock pthread_mutex_destroy)
target_link_libraries(ferry-test-rdma PRIVATE test_cases)
if(FERRY_HAVE_CUDA)
  target_sources(ferry-test-rdma PRIVATE context.c)
endif()
target_sources(ferry-test-graphs PRIVATE stand_in.c)
target_link_options(ferry-test-graphs PRIVATE LINKER:--wrap=fy_rdma_choose_nic_unlocked
  LINKER:--wrap=ucp_worker_query LINKER:--wrap=ucp_config_modify)
target_link_libraries(ferry-test-graphs PRIVATE PkgConfig::UCX)

set(rdma FERRY_ROUTE=rdma)
set(poll FERRY_WAIT=poll)
set(own puts registrations revoking unasked)
set(each_path layouts.any_layout*device_to_device claims matrix.a_few matrix.every_pair_of_memory
    matrix.everyone*/3 lengths.a_misfit matching.a_rank_sends*/1 progress.one_sides*device
    progress.a_host_far teardown.destroy teardown.abort model*/3)
suite(cpu.rdma PROGRAM ferry-test-rdma ENV ${rdma} LABELS sanitize CASES choice ${own})
suite(cpu.rdma_transfers PROGRAM ferry-test-rdma ENV ${rdma} FERRY_CPU_QUEUE=16
  CASES ${each_path} buffered.the_buffer*/2)
# A rank that dies while it writes to a queue of sysv's blocks the other senders. A NIC, like TCP,
# has a connection for each.
suite(cpu.rdma_kills PROGRAM ferry-test-rdma ENV ${rdma} FERRY_CPU_QUEUE=16 TEST_STAND_IN=tcp
  CASES faults.a_killed*streaming)
suite(cpu.rdma_poll PROGRAM ferry-test-rdma ENV ${rdma} ${poll}
  CASES puts enqueue_batch.batches_follow*/2 layouts.any_layout*device_to_device teardown.abort)
suite(cpu.rdma_alone PROGRAM ferry-test-rdma ENV ${rdma} CASES small_failures recalls events)
suite(cpu.graphs_rdma PROGRAM ferry-test-graphs ENV ${rdma} CASES graphs)

set(transfers batches enqueue_batch claims layouts matrix matching lengths ordering progress waiting
    memory split teardown threads model !memory.a_ucx_limited_to_tcp)
suite(cpu.long_rdma FULL PROGRAM ferry-test-rdma ENV ${rdma} CASES puts progress model)

suite(gpu.rdma_fallback PROGRAM ferry-test-rdma CASES context. unasked)

# cuda_ipc stands in for the NIC. Unlike one, it calls CUDA at the sender, so only receivers park.
suite(gpu.rdma PROGRAM ferry-test-rdma ENV ${rdma} CASES puts registrations)
suite(gpu.rdma_transfers PROGRAM ferry-test-rdma ENV ${rdma} FERRY_HOST_WAITS=on
  CASES matrix.a_few matrix.every_pair_of_memory layouts.any_layout*device_to_device)

# guest_suite(<name> <program> [KERNEL package] ENV NAME=value... CASES pattern...) runs over soft RoCE.
function(guest_suite name program)
  cmake_parse_arguments(arg "" KERNEL "ENV;CASES" ${ARGN})
  if(arg_KERNEL)
    set(kernel --kernel ${arg_KERNEL})
  endif()
  add_test(NAME guest.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/rdma-guest ${kernel}
    --share ${PROJECT_BINARY_DIR} --share ${UCX_PREFIX}
    $<TARGET_FILE:${program}> --slowdown=20 ${arg_CASES})
  set_tests_properties(guest.${name} PROPERTIES ENVIRONMENT "${arg_ENV}" LABELS "long;guest"
    SKIP_RETURN_CODE 77 TIMEOUT 7200 RUN_SERIAL TRUE)
  check_patterns(guest.${name} ${program} ${arg_CASES})
endfunction()

guest_suite(teardown_6.12 ferry-test-rdma KERNEL linux-image-6.12-amd64 ENV ${rdma}
  CASES matrix.a_few teardown.destroy teardown.a_process)
guest_suite(rdma ferry-test-rdma ENV ${rdma} CASES ${own})
guest_suite(rdma_graphs ferry-test-graphs ENV ${rdma} CASES graphs)
guest_suite(rdma_poll ferry-test-rdma ENV ${rdma} ${poll} CASES puts ${each_path})
# UCX 1.13 aborts when it closes a connection over verbs that the peer has never answered.
if(UCX_VERSION VERSION_LESS 1.14)
  set(unanswered !faults.a_peer_stopped_before !faults.an_idle_rank)
endif()
foreach(route host rdma)
  guest_suite(${route}_transfers ferry-test-rdma ENV FERRY_ROUTE=${route} CASES ${transfers})
  guest_suite(${route}_faults ferry-test-rdma ENV FERRY_ROUTE=${route} CASES faults deadlines
    ${unanswered})
endforeach()
