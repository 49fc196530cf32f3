# Each layer is an object library, so that a unit test can link one without the others.
function(ferry_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(ferry_${name} OBJECT ${sources})
  target_include_directories(ferry_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include .)
  target_compile_options(ferry_${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(ferry_${name} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

ferry_layer(base)
