// The adapter is also C++. Open MPI 4's own C++ bindings are not what is being compiled here.
#define OMPI_SKIP_MPICXX 1
#include <ferry/mpi.h>

int main()
{
    ferry_comm_t *comm = nullptr;
    return ferry_comm_create_mpi(MPI_COMM_WORLD, nullptr, &comm) == FERRY_ERR_INVALID ? 0 : 1;
}
