# Whoever links the harness chooses the Ferry library, and the CUDA runtime, to go with it.
add_library(test_harness STATIC
  backend_cpu.c buffers.c cases.c channel.c check.c crew.c pass.c process.c rank.c runner.c)
target_include_directories(test_harness PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_harness PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(FERRY_SANITIZE)
  target_compile_definitions(test_harness PUBLIC TEST_SANITIZED)
endif()
if(FERRY_HAVE_CUDA)
  target_sources(test_harness PRIVATE backend_cuda.c kernels.cu)
  target_compile_definitions(test_harness PUBLIC TEST_WITH_CUDA)
  target_include_directories(test_harness SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()
