# Compiles Ferry's kernels into two images, which src/cuda/launch.c embeds. The PTX in them
# serves every GPU from Turing on that has no machine code of its own there.
set(FERRY_CUDA_ARCHITECTURES "80;90" CACHE STRING "GPUs that get machine code, such as 80;90;100")

set(FERRY_KERNEL_IMAGE ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
set(FERRY_REDUCE_IMAGE ${CMAKE_CURRENT_BINARY_DIR}/reduce.fatbin)
set(kernel_flags -gencode arch=compute_75,code=compute_75)
foreach(architecture IN LISTS FERRY_CUDA_ARCHITECTURES)
  list(APPEND kernel_flags -gencode arch=compute_${architecture},code=sm_${architecture})
endforeach()
if(FERRY_WERROR)
  list(APPEND kernel_flags --Werror all-warnings)
endif()

set(source ${PROJECT_SOURCE_DIR}/src)
add_custom_command(
  OUTPUT ${FERRY_KERNEL_IMAGE}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -O3 -std=c++17 ${kernel_flags} -I ${source}
          ${source}/cuda/kernels.cu -o ${FERRY_KERNEL_IMAGE}
  DEPENDS ${source}/cuda/kernels.cu ${source}/cuda/kernels.h ${source}/device/mailbox.h
          ${source}/device/layout.h
  COMMENT "Building the CUDA kernels")
add_custom_command(
  OUTPUT ${FERRY_REDUCE_IMAGE}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -O3 -std=c++17 ${kernel_flags} -I ${source}
          -I ${PROJECT_SOURCE_DIR}/include ${source}/cuda/reduce.cu -o ${FERRY_REDUCE_IMAGE}
  DEPENDS ${source}/cuda/reduce.cu ${source}/device/reduce.h ${source}/device/reduce_math.h
          ${PROJECT_SOURCE_DIR}/include/ferry/collectives.h
  COMMENT "Building the CUDA kernel for reductions")
