#include "wrappers.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function

WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(posix_memalign);
WRAP(free);
WRAP(shmget);
WRAP(shmat);
WRAP(shmdt);
WRAP(pthread_create);
WRAP(ucp_config_read);
WRAP(ucp_config_release);
WRAP(ucp_init_version);
WRAP(ucp_cleanup);
WRAP(ucp_worker_create);
WRAP(ucp_worker_set_am_recv_handler);
WRAP(ucp_worker_get_efd);
WRAP(ucp_worker_get_address);
WRAP(ucp_ep_create);

static atomic_int calls_left = -1;
static const char *_Atomic failed_function;

/* A set and not a count, since free also gets what the C library has allocated. */
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const void *resource;
    void *taker;
    int trial;
} held[4096];
static int held_count, trials;

void inject_failure_after(int calls)
{
    pthread_mutex_lock(&held_lock);
    trials++;
    pthread_mutex_unlock(&held_lock);
    atomic_store(&failed_function, NULL);
    atomic_store(&calls_left, calls);
}

const char *injection_end(void)
{
    atomic_store(&calls_left, -1);
    return atomic_load(&failed_function);
}

static bool fails(const char *function)
{
    if (atomic_fetch_sub(&calls_left, 1) != 0)
        return false;
    atomic_store(&failed_function, function);
    errno = ENOMEM;
    return true;
}

int resources_held(void)
{
    pthread_mutex_lock(&held_lock);
    int count = held_count;
    pthread_mutex_unlock(&held_lock);
    return count;
}

void resources_print_newest(void)
{
    pthread_mutex_lock(&held_lock);
    for (int i = 0; i < held_count; i++)
        if (held[i].trial == trials)
            backtrace_symbols_fd(&held[i].taker, 1, STDERR_FILENO);
    pthread_mutex_unlock(&held_lock);
}

#define HOLD(resource) hold(resource, __builtin_return_address(0))

static void *hold(void *resource, void *taker)
{
    pthread_mutex_lock(&held_lock);
    if (held_count == sizeof held / sizeof held[0])
        abort();
    if (resource) {
        held[held_count].resource = resource;
        held[held_count].taker = taker;
        held[held_count++].trial = trials;
    }
    pthread_mutex_unlock(&held_lock);
    return resource;
}

static void let_go(const void *resource)
{
    pthread_mutex_lock(&held_lock);
    for (int i = 0; i < held_count; i++) {
        if (held[i].resource == resource) {
            held[i] = held[--held_count];
            break;
        }
    }
    pthread_mutex_unlock(&held_lock);
}

void *__wrap_malloc(size_t bytes)
{
    return fails("malloc") ? NULL : HOLD(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return fails("calloc") ? NULL : HOLD(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    if (fails("realloc"))
        return NULL;
    let_go(memory);
    return HOLD(__real_realloc(memory, bytes));
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    int error = fails("posix_memalign") ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
    if (!error)
        HOLD(*memory);
    return error;
}

void __wrap_free(void *memory)
{
    let_go(memory);
    __real_free(memory);
}

int __wrap_shmget(key_t key, size_t bytes, int flags)
{
    return fails("shmget") ? -1 : __real_shmget(key, bytes, flags);
}

void *__wrap_shmat(int id, const void *address, int flags)
{
    void *memory = fails("shmat") ? (void *)(intptr_t)-1 : __real_shmat(id, address, flags);
    return (intptr_t)memory == -1 ? memory : HOLD(memory);
}

int __wrap_shmdt(const void *memory)
{
    let_go(memory);
    return __real_shmdt(memory);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    return fails("pthread_create") ? EAGAIN
                                   : __real_pthread_create(thread, attributes, run, argument);
}

ucs_status_t __wrap_ucp_config_read(const char *prefix, const char *file, ucp_config_t **config)
{
    ucs_status_t result =
        fails("ucp_config_read") ? UCS_ERR_NO_MEMORY : __real_ucp_config_read(prefix, file, config);
    if (result == UCS_OK)
        HOLD(*config);
    return result;
}

void __wrap_ucp_config_release(ucp_config_t *config)
{
    let_go(config);
    __real_ucp_config_release(config);
}

ucs_status_t __wrap_ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                                     const ucp_config_t *config, ucp_context_h *context)
{
    ucs_status_t result = fails("ucp_init")
                              ? UCS_ERR_NO_DEVICE
                              : __real_ucp_init_version(major, minor, params, config, context);
    if (result == UCS_OK)
        HOLD(*context);
    return result;
}

void __wrap_ucp_cleanup(ucp_context_h context)
{
    let_go(context);
    __real_ucp_cleanup(context);
}

ucs_status_t __wrap_ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                                      ucp_worker_h *worker)
{
    return fails("ucp_worker_create") ? UCS_ERR_IO_ERROR
                                      : __real_ucp_worker_create(context, params, worker);
}

ucs_status_t __wrap_ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                                   const ucp_am_handler_param_t *param)
{
    return fails("ucp_worker_set_am_recv_handler")
               ? UCS_ERR_NO_MEMORY
               : __real_ucp_worker_set_am_recv_handler(worker, param);
}

ucs_status_t __wrap_ucp_worker_get_efd(ucp_worker_h worker, int *descriptor)
{
    return fails("ucp_worker_get_efd") ? UCS_ERR_UNSUPPORTED
                                       : __real_ucp_worker_get_efd(worker, descriptor);
}

ucs_status_t __wrap_ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address,
                                           size_t *bytes)
{
    return fails("ucp_worker_get_address") ? UCS_ERR_NO_MEMORY
                                           : __real_ucp_worker_get_address(worker, address, bytes);
}

ucs_status_t __wrap_ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params,
                                  ucp_ep_h *endpoint)
{
    return fails("ucp_ep_create") ? UCS_ERR_UNREACHABLE
                                  : __real_ucp_ep_create(worker, params, endpoint);
}
