#include "comm/engine.h"

#include "base/log.h"
#include "bootstrap/interfaces.h"
#include "comm/comm.h"
#include "comm/parcel.h"
#include "comm/report.h"
#include "comm/share.h"
#include "device/reclaim.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLOSING_TIME (200 * FY_MS)

enum {
    LOCK_SPINS = 1000,
    EAGER_CONNECT_RANKS = 16
};

static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;
static fy_list_t engines = {&engines, &engines};

/* The lock is held for well under a microsecond at a time, and a sleep costs fifty. */
void fy_lock_contended(fy_engine_t *engine)
{
    engine->contenders++;
    int spins = 0;
    while (pthread_mutex_trylock(&engine->lock)) {
        if (++spins == LOCK_SPINS) {
            pthread_mutex_lock(&engine->lock);
            break;
        }
        fy_pause();
    }
    engine->contenders--;
}

/* A forked child has the list but none of the threads. */
static void each_engine(void (*visit)(fy_engine_t *engine))
{
    if (pthread_mutex_trylock(&engines_lock))
        return;
    FY_EACH (node, &engines) {
        fy_engine_t *engine = FY_OWNER(node, fy_engine_t, node);
        if (engine->pid == getpid())
            visit(engine);
    }
    pthread_mutex_unlock(&engines_lock);
}

static void leave_gpus(fy_engine_t *engine)
{
    fy_lock(engine);
    engine->gpus_left = true;
    if (fy_watches_pending(&engine->watches) || engine->stations ||
        !fy_list_empty(&engine->graphs)) {
        FY_EACH (node, &engine->comms)
            fy_comm_fail(FY_OWNER(node, ferry_comm_t, node), FERRY_ERR_ABORTED,
                         "the process is exiting");
        fy_progress_settle(engine);
        if (!engine->enqueuing)
            fy_watches_abandon(&engine->watches, NULL);
    }
    fy_unlock(engine);
}

static void leave_all_gpus(void)
{
    each_engine(leave_gpus);
}

void fy_engines_leave_gpus_at_exit(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&registered) && atexit(leave_all_gpus))
        atomic_flag_clear(&registered);
}

/* A process may exit without destroying its communicators. UCX's destructors run after this. */
__attribute__((destructor)) static void stop_all_threads(void)
{
    each_engine(fy_progress_stop);
    each_engine(fy_porters_stop);
}

static fy_engine_t *allocate(const fy_settings_t *settings, int rank, int size)
{
    fy_engine_t *engine = aligned_alloc(_Alignof(fy_engine_t), sizeof *engine);
    fy_link_t *links = calloc((size_t)size, sizeof *links);
    if (!engine || !links) {
        free(links);
        free(engine);
        return NULL;
    }
    memset(engine, 0, sizeof *engine);
    engine->links = links;
    engine->rank = rank;
    engine->size = size;
    engine->settings = *settings;
    engine->pid = getpid();
    engine->dump_socket = -1;
    pthread_mutex_init(&engine->lock, NULL);
    fy_cond_init(&engine->progress.changed);
    fy_list_t *lists[] = {&engine->failed_comms, &engine->doomed,         &engine->poked_ops,
                          &engine->deadlines,    &engine->poked_stations, &engine->opened,
                          &engine->comms,        &engine->exports_by_age, &engine->written_off,
                          &engine->congested,    &engine->graphs};
    for (size_t i = 0; i < FY_COUNT(lists); i++)
        fy_list_init(lists[i]);
    fy_table_init(&engine->messages);
    fy_table_init(&engine->imports);
    fy_table_init(&engine->exports);
    fy_op_store_init(&engine->ops);
    fy_helper_init(&engine->helper);
    fy_watches_init(&engine->watches);
    for (int peer = 0; peer < size; peer++) {
        links[peer] = (fy_link_t){.engine = engine, .rank = peer};
        fy_list_init(&links[peer].parcels);
        fy_list_init(&links[peer].early);
        fy_list_init(&links[peer].backlog);
        fy_list_init(&links[peer].stalled);
        fy_list_init(&links[peer].imports);
    }
    return engine;
}

/* Everything that can fail on one rank alone happens here, so that the exchange can report it. */
static ferry_status_t equip(fy_engine_t *engine, const char *net_devices, fy_card_t *card,
                            ferry_comm_t **world)
{
    fy_board_name_t board;
    engine->board = fy_board_create(engine->size, &board);
    fy_card_write(card, &engine->settings, engine->size, board);

    fy_worker_options_t options = {
        .net_devices = net_devices,
        .gpu_pointers = engine->settings.route == FERRY_ROUTE_DIRECT && card->gpu_count,
        .system_v = engine->board,
        .on_arrival = fy_channel_receive,
        .context = engine,
    };
    ferry_status_t status = fy_worker_create(&options, &engine->worker);
    if (status == FERRY_OK)
        status = fy_comm_add(engine, engine->size, world);
    if (status == FERRY_OK)
        status = fy_progress_start(engine);

    /* Loading the kernels waits for the GPU, which is better done now than in the first post. */
    fy_device_t *gpu = fy_gpus_current();
    fy_port_t *port;
    if (status == FERRY_OK && gpu)
        status = fy_port_get(engine, gpu, &port);
    return status;
}

static ferry_status_t swap_cards(fy_engine_t *engine, fy_bootstrap_t *bootstrap,
                                 ferry_status_t status, const fy_card_t *card)
{
    size_t bytes = 0;
    char *blob = NULL;
    if (status == FERRY_OK) {
        size_t address_bytes;
        const void *address = fy_worker_address(engine->worker, &address_bytes);
        bytes = fy_card_bytes(card) + address_bytes;
        blob = malloc(bytes);
        if (blob) {
            memcpy(blob, card, fy_card_bytes(card));
            memcpy(blob + fy_card_bytes(card), address, address_bytes);
        } else {
            status = fy_fail_memory("this rank's address");
        }
    }
    status = fy_bootstrap_exchange(bootstrap, status, blob, blob ? bytes : 0, &engine->cards);
    free(blob);
    return status;
}

static ferry_status_t read_cards(fy_engine_t *engine, const fy_card_t *mine)
{
    for (int peer = 0; peer < engine->size; peer++) {
        fy_link_t *link = &engine->links[peer];
        char *blob = engine->cards.data + engine->cards.offsets[peer];
        fy_card_t card;
        if (!fy_card_read(blob, engine->cards.offsets[peer + 1] - engine->cards.offsets[peer],
                          &card))
            return fy_fail(FERRY_ERR_BOOTSTRAP, "rank %d sent a malformed address", peer);
        if (card.route != mine->route)
            return fy_fail(FERRY_ERR_BOOTSTRAP,
                           "the ranks disagree on FERRY_ROUTE: rank %d has %s and rank %d has %s",
                           engine->rank, ferry_route_string((ferry_route_t)mine->route), peer,
                           ferry_route_string((ferry_route_t)card.route));
        blob[offsetof(fy_card_t, host) + sizeof card.host - 1] = '\0';
        link->host = blob + offsetof(fy_card_t, host);
        link->address = blob + fy_card_bytes(&card);
        link->pid = card.pid;
        link->credit = card.credit;
        link->board_name = card.board;
        link->relation = fy_card_relate(mine, &card);
    }
    return FERRY_OK;
}

/* A peer that cannot be reached may simply have finished already, so that fails its link alone. */
static ferry_status_t connect_small_job(fy_engine_t *engine)
{
    int choice = engine->settings.connect;
    if (choice == FY_CONNECT_LAZY ||
        (choice == FY_CONNECT_AUTO && engine->size > EAGER_CONNECT_RANKS))
        return FERRY_OK;
    for (int peer = 0; peer < engine->size; peer++) {
        fy_link_t *link = &engine->links[peer];
        if (peer != engine->rank)
            fy_link_open(link);
        if (link->status == FERRY_ERR_NOMEM)
            return fy_fail(link->status, "cannot connect to rank %d: %s", peer, fy_link_why(link));
    }
    return FERRY_OK;
}

static ferry_status_t join(fy_engine_t *engine, fy_bootstrap_t *bootstrap, const char *net_devices,
                           ferry_comm_t **world)
{
    fy_card_t card;
    ferry_status_t status = equip(engine, net_devices, &card, world);
    status = swap_cards(engine, bootstrap, status, &card);
    if (status != FERRY_OK)
        return status;

    fy_lock(engine);
    status = read_cards(engine, &card);
    if (status == FERRY_OK) {
        for (int peer = 0; peer < engine->size; peer++)
            fy_comm_seat(*world, &engine->links[peer], (*world)->context);
        fy_report_listen(engine);
        status = connect_small_job(engine);
    }
    fy_unlock(engine);
    if (status == FERRY_OK)
        fy_porters_start(engine, net_devices);
    return status;
}

ferry_status_t fy_engine_create(const ferry_config_t *config, const fy_settings_t *settings,
                                ferry_status_t mine, fy_engine_t **engine, ferry_comm_t **world)
{
    fy_bootstrap_t *bootstrap;
    ferry_status_t status = fy_bootstrap_open(config, settings, &bootstrap);
    if (status != FERRY_OK)
        return status;

    char net_devices[FY_DEVICE_LIST_MAX];
    fy_engine_t *made = NULL;
    if (mine == FERRY_OK) {
        made = allocate(settings, fy_bootstrap_rank(bootstrap), fy_bootstrap_size(bootstrap));
        mine = made ? FERRY_OK : fy_fail_memory("a communicator");
    }
    status = fy_interfaces_choose(bootstrap, mine, net_devices);
    if (made && status == FERRY_OK)
        status = join(made, bootstrap, net_devices, world);
    fy_bootstrap_close(bootstrap);
    if (!made)
        return mine;
    if (status != FERRY_OK) {
        fy_engine_destroy(made);
        return status;
    }

    pthread_mutex_lock(&engines_lock);
    fy_list_append(&engines, &made->node);
    pthread_mutex_unlock(&engines_lock);
    fy_log(FERRY_LOG_INFO, "rank %d of %d is up, with the network devices: %s", made->rank,
           made->size, net_devices[0] ? net_devices : "all");
    *engine = made;
    return FERRY_OK;
}

static void disconnect(fy_engine_t *engine)
{
    FY_EACH (node, &engine->comms)
        fy_comm_remove(FY_OWNER(node, ferry_comm_t, node));
    for (int peer = 0; peer < engine->size; peer++)
        fy_link_close(&engine->links[peer]);
    /* Closing completes what was in flight, some of it only in the calls that follow. */
    int64_t deadline = fy_now() + CLOSING_TIME;
    while (engine->worker && (fy_worker_progress(engine->worker) || engine->parcels) &&
           fy_now() < deadline)
        continue;
    for (int peer = 0; peer < engine->size; peer++)
        fy_parcels_write_off(engine, &engine->links[peer].parcels);
    fy_watches_poll(&engine->watches, 0);
    fy_watches_abandon(&engine->watches, NULL);
    fy_progress_settle(engine);
}

void fy_engine_destroy(fy_engine_t *engine)
{
    pthread_mutex_lock(&engines_lock);
    fy_list_remove(&engine->node);
    pthread_mutex_unlock(&engines_lock);

    fy_progress_stop(engine);
    fy_porters_stop(engine);
    fy_porters_free(engine);
    fy_helper_stop(engine);
    fy_lock(engine);
    disconnect(engine);
    if (engine->worker)
        fy_worker_destroy(engine->worker);
    fy_parcels_free(engine);
    fy_op_store_free(engine);
    fy_regions_forget(engine);
    fy_share_review(engine, SIZE_MAX);
    if (!engine->gpus_left)
        fy_ports_trim(engine, 0, 0);
    fy_unlock(engine);
    fy_reclaim_wait(10 * FY_SECOND);

    for (fy_port_t *port; (port = engine->helper.ports);) {
        engine->helper.ports = port->next;
        free(port);
    }
    if (engine->dump_socket >= 0)
        close(engine->dump_socket);
    for (int peer = 0; peer < engine->size; peer++)
        free(engine->links[peer].why);
    fy_table_free(&engine->messages);
    fy_table_free(&engine->imports);
    fy_table_free(&engine->exports);
    fy_gathered_free(&engine->cards);
    fy_board_close(engine->board);
    pthread_mutex_destroy(&engine->lock);
    free(engine->links);
    free(engine);
}
