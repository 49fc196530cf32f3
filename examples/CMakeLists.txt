add_executable(hello hello.c)
target_link_libraries(hello PRIVATE ferry)

if(FERRY_HAVE_CUDA)
  add_executable(stream stream.cu)
  target_link_libraries(stream PRIVATE ferry)
endif()
