# Communicators that are formed from addresses. Ranks are threads, or children that are killed.
add_executable(ferry-test-membership main.c support.c calls.c deaths.c kills.c)
target_link_libraries(ferry-test-membership PRIVATE ferry_static)
target_include_directories(ferry-test-membership PRIVATE ../launch)
target_link_options(ferry-test-membership PRIVATE LINKER:--wrap=fy_packet_send)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_sources(ferry-test-membership PRIVATE ../harness/emulator.c)
  target_link_options(ferry-test-membership PRIVATE LINKER:--export-dynamic)
endif()

set(environment UCX_NET_DEVICES=lo FERRY_CUDA=off FERRY_TIMEOUT=60 FERRY_BOOTSTRAP_TIMEOUT=60)
if(FERRY_SANITIZE MATCHES thread)
  list(APPEND environment UCX_MEM_EVENTS=no)
  # Ranks of one process map a ring at two addresses, so it cannot see what orders a peer's copy.
  target_compile_definitions(ferry-test-membership PRIVATE HOST_MEMORY_ONLY)
endif()

function(membership_test name arguments label)
  add_test(NAME membership.${name} COMMAND ferry-test-membership ${arguments})
  set_tests_properties(membership.${name} PROPERTIES
    ENVIRONMENT "${environment};${ARGN}" LABELS "${label}" TIMEOUT 300)
endfunction()

foreach(case addresses threads giving_up at_once new_link)
  membership_test(${case} ${case} sanitize)
endforeach()
foreach(case launcher replace stopped giving_back)
  membership_test(${case} ${case} "")
endforeach()
membership_test(threads_over_tcp threads variant UCX_TLS=tcp)
membership_test(kills "kills;1;20" "")
membership_test(many_kills "kills;2;500" long)
