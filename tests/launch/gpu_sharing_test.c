/* Where a rank that asks to poll must park, on made-up hosts. */
#include "check.h"

#include "comm/request/wait_mode.h"
#include "comm/transport/gpu_sharing.h"

#include <ctype.h>

/* A letter for each GPU that the rank sees. Capitals are those that it has chosen. */
static fy_rank_info_t rank_with(const char *gpus, uint64_t process)
{
    fy_rank_info_t info = {.process = process, .gpu_count = (uint32_t)strlen(gpus)};
    for (uint32_t i = 0; i < info.gpu_count; i++) {
        info.gpus[i].uuid.bytes[0] = (unsigned char)tolower(gpus[i]);
        info.gpus_in_use |= (uint32_t)(isupper(gpus[i]) != 0) << i;
    }
    if (!info.gpus_in_use)
        info.gpus_in_use = (1U << info.gpu_count) - 1;
    return info;
}

/* As the first rank sees it. Each is a process of its own. */
static uint32_t shared_among(const char *const *ranks)
{
    fy_gpu_users_t users;
    fy_rank_info_t info = rank_with(ranks[0], 0);
    fy_gpu_users_init(&users, &info);
    for (uint64_t rank = 0; ranks[rank]; rank++) {
        info = rank_with(ranks[rank], rank);
        fy_gpu_users_add(&users, &info);
    }
    return fy_gpu_users_shared(&users);
}

#define SHARED(...) shared_among((const char *const[]){__VA_ARGS__, NULL})

static uint32_t shared_among_equals(int count, const char *gpus)
{
    const char *ranks[2 * FY_GPU_USERS_MAX] = {0};
    for (int i = 0; i < count; i++)
        ranks[i] = gpus;
    return shared_among(ranks);
}

static void check_chosen_gpus(void)
{
    CHECK(SHARED("A") == 0);
    CHECK(SHARED("A", "A") == 1);
    CHECK(SHARED("A", "B", "") == 0);
    CHECK(SHARED("", "A") == 0);
    CHECK(SHARED("Ab", "aB") == 2);
    CHECK(SHARED("aB", "Ba") == 2);
    CHECK(SHARED("Abc", "aBc", "aBc", "aBc") == 2);
}

static void check_gpus_yet_to_be_chosen(void)
{
    CHECK(SHARED("a", "a") == 1);
    CHECK(shared_among_equals(8, "abcdefgh") == 0);
    CHECK(shared_among_equals(9, "abcdefgh") == 0xff);
    CHECK(shared_among_equals(FY_GPU_USERS_MAX + 9, "ab") == 3);
    CHECK(SHARED("ab", "ab", "cd", "cd", "cd") == 0);
    CHECK(SHARED("A", "ab") == 0);
    CHECK(SHARED("A", "ab", "ba") == 1);
    CHECK(SHARED("abc", "Abc", "abc") == 1);
    CHECK(SHARED("abc", "Abc", "abc", "abc") == 7);
}

static void check_ranks_in_one_process(void)
{
    fy_gpu_users_t users;
    fy_rank_info_t mine = rank_with("ab", 0), sibling = rank_with("Ab", 0);
    fy_rank_info_t other = rank_with("ab", 1);
    fy_gpu_users_init(&users, &mine);
    fy_gpu_users_add(&users, &sibling);
    fy_gpu_users_add(&users, &other);
    fy_gpu_users_add(&users, &other);
    CHECK(fy_gpu_users_shared(&users) == 0);
}

static const char *description(const ferry_comm_t *comm)
{
    static char line[256];
    fy_text_t text = fy_text(line, sizeof line);
    fy_wait_mode_describe(comm, &text);
    return line;
}

static void check_the_mode_that_holds(void)
{
    static fy_core_t core;
    static fy_transport_t transport = {.gpus = {.in_use = 1, .taking_turns = 2}};
    static fy_requests_t requests = {.transport = &transport};
    static ferry_comm_t comm = {.core = &core, .requests = &requests};
    static fy_device_t own = {.index = 0, .takes_turns = true};
    static fy_device_t shared = {.index = 1, .takes_turns = true};
    static fy_device_t cpu = {.index = 1};

    CHECK(!fy_comm_polls(&comm, &own) && !fy_comm_polls(&comm, &cpu));
    CONTAINS(description(&comm), "Stream waits: park\n");
    comm.polls = true;
    CHECK(fy_comm_polls(&comm, &own) && fy_comm_polls(&comm, &cpu));
    CHECK(!fy_comm_polls(&comm, &shared));
    CONTAINS(description(&comm), "Stream waits: poll\n");
    transport.gpus.in_use = 3;
    CONTAINS(description(&comm), "poll, but park where another rank may use GPU 1, and");
    transport.gpus.in_use = 2;
    CONTAINS(description(&comm), "park, although poll was asked for: another rank may use GPU 1");
    core.settings.host_waits = true;
    CONTAINS(description(&comm), "the host waits instead, because of FERRY_HOST_WAITS");
}

int main(void)
{
    check_chosen_gpus();
    check_gpus_yet_to_be_chosen();
    check_ranks_in_one_process();
    check_the_mode_that_holds();
    return 0;
}
