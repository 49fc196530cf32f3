include(${PROJECT_SOURCE_DIR}/cmake/Pmix.cmake)

# On x86, GCC clears and copies a structure of a few hundred bytes with `rep`, which is slow to start.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mstringop-strategy=libcall FERRY_HAVE_STRINGOP_STRATEGY)

# Each layer is an object library, so that a unit test can link one without the others.
function(ferry_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(ferry_${name} OBJECT ${sources})
  target_include_directories(ferry_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include .)
  target_compile_options(ferry_${name} PRIVATE -fno-semantic-interposition
    $<$<BOOL:${FERRY_HAVE_STRINGOP_STRATEGY}>:-mstringop-strategy=libcall>)
  target_link_libraries(ferry_${name} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
  set(objects ${objects} $<TARGET_OBJECTS:ferry_${name}> PARENT_SCOPE)
endfunction()

ferry_layer(base)
ferry_layer(bootstrap)
ferry_layer(ucx)
ferry_layer(device)
ferry_layer(cpu)
ferry_layer(runtime)
ferry_layer(comm)
ferry_layer(collectives)
target_link_libraries(ferry_bootstrap PUBLIC ferry_pmix)
target_link_libraries(ferry_ucx PRIVATE PkgConfig::UCX)
set_target_properties(ferry_ucx PROPERTIES C_EXTENSIONS ON) # some UCX headers use `asm`
set_source_files_properties(cpu/reduce.c PROPERTIES COMPILE_OPTIONS -O3) # to vectorise its loops

if(FERRY_HAVE_CUDA)
  include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)
  ferry_layer(cuda)
  target_sources(ferry_cuda PRIVATE ${FERRY_KERNEL_IMAGES})
  target_include_directories(ferry_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_source_files_properties(cuda/launch.c PROPERTIES
    OBJECT_DEPENDS "${FERRY_KERNEL_IMAGES}"
    COMPILE_DEFINITIONS "FY_IMAGE_FOLDER=\"${CMAKE_CURRENT_BINARY_DIR}\"")
  set_source_files_properties(runtime/backends.c PROPERTIES COMPILE_DEFINITIONS FY_WITH_CUDA)
endif()

add_library(ferry SHARED ${objects})
add_library(ferry_static STATIC ${objects})

# libuct must be the one that came with libucp, which a program may have found in another folder than
# libferry would. So the shared library leaves it to libucp to load that.
set(ucx_without_uct ${UCX_LINK_LIBRARIES})
list(FILTER ucx_without_uct EXCLUDE REGEX "libuct[^/]*$")
target_link_libraries(ferry PRIVATE ${ucx_without_uct})
target_link_libraries(ferry_static PRIVATE PkgConfig::UCX)
foreach(library ferry ferry_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ferry)
  add_library(Ferry::${library} ALIAS ${library})
endforeach()

# The library stays loaded after dlclose, since UCX keeps its log handler and a thread may remain.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ferry PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                       LINK_DEPENDS ${exports})
target_link_options(ferry PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
