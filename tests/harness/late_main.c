/* Runs the cases from a module, so that Ferry and UCX are loaded into a process that has been
 * using CUDA's shared runtime for a while, as happens under Python. */
#include "internal.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef TEST_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

static void use_the_gpu_if_there_is_one(void)
{
#ifdef TEST_WITH_CUDA
    void *memory = NULL;
    if (cudaMalloc(&memory, 4 * MIB) == cudaSuccess)
        cudaFree(memory);
#endif
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RANK_OPTION) == 0)
        use_the_gpu_if_there_is_one();
    void *module = dlopen(TEST_MODULE, RTLD_NOW | RTLD_LOCAL);
    int (*run)(int, char **) = module ? (int (*)(int, char **))dlsym(module, "test_main") : NULL;
    if (!run) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    return run(argc, argv);
}
