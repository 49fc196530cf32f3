# The library that stands in for NCCL, and ferry-run. It sees only Ferry's public headers, and lies in
# a folder that no loader searches.
add_library(ferry_nccl_objects OBJECT
  backlog.c bootstrap.c calls.c comm.c ending.c engine.c finish.c group.c init.c interface.c
  launch.c memory.c query.c report.c root.c settings.c start.c task.c unserved.c)
target_include_directories(ferry_nccl_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_options(ferry_nccl_objects PRIVATE -fno-semantic-interposition
  $<$<BOOL:${FERRY_HAVE_STRINGOP_STRATEGY}>:-mstringop-strategy=libcall>)
target_link_libraries(ferry_nccl_objects PUBLIC Threads::Threads)

add_library(ferry_nccl SHARED libferry.c)
add_dependencies(ferry_nccl ferry)
target_compile_definitions(ferry_nccl PRIVATE NL_FERRY_SONAME="libferry.so.${PROJECT_VERSION_MAJOR}")
target_link_libraries(ferry_nccl PRIVATE ferry_nccl_objects ${CMAKE_DL_LIBS})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ferry_nccl PRIVATE
  LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:-z,nodelete)

# libferry is one folder up, except in a wheel. Nothing is linked against the layer, so there is no
# libnccl.so.
set_target_properties(ferry_nccl PROPERTIES
  OUTPUT_NAME nccl SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferry
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;$ORIGIN/.." LINK_DEPENDS ${exports})

# Writes a ferry-run that finds the layer in `layer_folder`, relative to itself.
function(ferry_run folder layer_folder)
  configure_file(ferry-run.in ${folder}/ferry-run @ONLY)
endfunction()

ferry_run(${PROJECT_BINARY_DIR}/bin ../lib/ferry)

if(FERRY_INSTALL)
  file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ferry)
  ferry_run(installed ${installed})
  install(TARGETS ferry_nccl DESTINATION ${CMAKE_INSTALL_LIBDIR}/ferry)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/installed/ferry-run TYPE BIN)
endif()

if(FERRY_PYTHON)
  ferry_run(wheel .)
  install(TARGETS ferry_nccl ferry LIBRARY DESTINATION ferry/nccl COMPONENT python NAMELINK_SKIP)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/wheel/ferry-run DESTINATION ferry/nccl COMPONENT python)
endif()
if(SKBUILD) # a wheel has no links, and would get a second copy
  set_target_properties(ferry PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
endif()
