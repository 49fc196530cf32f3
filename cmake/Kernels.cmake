# Compiles Ferry's kernels into one image, which src/cuda/launch.c embeds. The PTX in it serves
# every GPU from Turing on that has no machine code of its own there.
set(FERRY_CUDA_ARCHITECTURES "80;90" CACHE STRING "GPUs that get machine code, such as 80;90;100")

set(FERRY_KERNEL_IMAGE ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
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
  DEPENDS ${source}/cuda/kernels.cu ${source}/cuda/kernels.h ${source}/device/desk.h
  COMMENT "Building the CUDA kernels")
