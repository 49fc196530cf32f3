// Uses the headers and their macros from C++.
#include <cstdio>
#include <ferry.h>
#include <ferry/collectives.h>
#include <ferry/device.h>

int main()
{
    ferry_config_t config = FERRY_CONFIG_INIT;
    ferry_comm_t *comm = nullptr;
    int sent = 42, received = 0;
    ferry_stream_t none = ferry_no_stream();
    if (ferry_version() != FERRY_VERSION || ferry_device_count(FERRY_DEVICE_CPU) < 1 ||
        ferry_comm_create(&config, &comm) != FERRY_OK || ferry_barrier(comm, none) != FERRY_OK ||
        ferry_isend(comm, &sent, sizeof sent, 0, FERRY_TAG_MAX, none, nullptr) != FERRY_OK ||
        ferry_recv(comm, &received, sizeof received, 0, FERRY_ANY_TAG, none, nullptr) != FERRY_OK)
        std::fprintf(stderr, "%s\n", ferry_last_error());
    std::printf("%d\n", received);
    return ferry_comm_destroy(comm);
}
