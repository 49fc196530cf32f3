#include "runtime/poller.h"

#include "base/settings.h"
#include "base/thread.h"
#include "device/device.h"

#include <unistd.h>

#define SPIN (500 * FY_US)
#define LINGER (2 * FY_MS) /* so that a run of copies does not start threads for each */
#define PATIENCE FY_SECOND

static struct {
    pthread_mutex_t lock;
    fy_list_t waiting;
    unsigned count, heavy; /* of the duties, those in a step included */
    unsigned threads, threads_max;
    bool widen;
} crew = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .waiting = {&crew.waiting, &crew.waiting},
};

static void forget_crew(void)
{
    pthread_mutex_init(&crew.lock, NULL);
    fy_list_init(&crew.waiting);
    crew.count = crew.heavy = crew.threads = 0;
}

static void configure(void)
{
    fy_settings_t settings;
    fy_settings_read(&settings);
    crew.widen = settings.affinity == FY_AFFINITY_WIDE;
    crew.threads_max = sysconf(_SC_NPROCESSORS_ONLN) >= 8 ? FY_DUTY_THREADS_MAX : 2;
    pthread_atfork(NULL, NULL, forget_crew);
}

unsigned fy_duty_threads(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure);
    return crew.threads_max;
}

static ferry_status_t start_detached(const char *name, void *(*main)(void *), void *argument)
{
    pthread_t thread;
    ferry_status_t status = fy_thread_start(&thread, name, main, argument);
    if (status == FERRY_OK)
        pthread_detach(thread);
    return status;
}

static void *probe(void *argument)
{
    fy_device_t *device = argument;
    if (device->ops->probe(device) == FERRY_ERR_DEVICE)
        device->lost = true;
    device->probing = false;
    return NULL;
}

void fy_device_suspect(fy_device_t *device)
{
    if (device->ops->probe && !atomic_exchange(&device->probing, true) &&
        start_detached("ferry-probe", probe, device) != FERRY_OK)
        device->probing = false;
}

static unsigned threads_wanted(void)
{
    return crew.count ? FY_MIN(FY_MAX(crew.heavy, 1), crew.threads_max) : 0;
}

/* Called with the lock, which it drops meanwhile. True if the duty got anywhere. */
static bool attend(fy_duty_t *duty, int64_t now)
{
    bool heavy = duty->heavy;
    pthread_mutex_unlock(&crew.lock);
    fy_stride_t stride = duty->step(duty);
    if (stride == FY_DUTY_MOVED) {
        duty->stuck_since = now;
    } else if (stride == FY_DUTY_STUCK && duty->device && now - duty->stuck_since > PATIENCE) {
        duty->stuck_since = now;
        fy_device_suspect(duty->device);
    }
    pthread_mutex_lock(&crew.lock);
    if (stride == FY_DUTY_DONE) {
        crew.count--;
        crew.heavy -= heavy;
    } else {
        fy_list_append(&crew.waiting, &duty->node);
    }
    return stride != FY_DUTY_STUCK;
}

static void *work(void *unused)
{
    fy_thread_tune(crew.widen);
    for (int64_t busy_at = fy_now();;) {
        int64_t now = fy_now();
        bool moved = false;
        pthread_mutex_lock(&crew.lock);
        for (unsigned left = crew.count; left && !fy_list_empty(&crew.waiting); left--)
            moved |= attend(FY_OWNER(fy_list_pop(&crew.waiting), fy_duty_t, node), now);
        bool spare = crew.threads > threads_wanted();
        bool leaving = spare && !moved && now - busy_at > LINGER;
        crew.threads -= leaving;
        pthread_mutex_unlock(&crew.lock);
        if (leaving)
            return unused;
        if (moved)
            busy_at = fy_now();
        else if (!spare && now - busy_at < SPIN)
            fy_relax(now, now - busy_at);
        else
            fy_sleep(fy_backoff(now - busy_at));
    }
}

ferry_status_t fy_duty_add(fy_duty_t *duty)
{
    ferry_status_t status = FERRY_OK;
    fy_duty_threads();
    duty->stuck_since = fy_now();
    pthread_mutex_lock(&crew.lock);
    crew.count++;
    crew.heavy += duty->heavy;
    if (crew.threads < threads_wanted()) {
        status = start_detached("ferry-duty", work, NULL);
        crew.threads += status == FERRY_OK;
    }
    if (crew.threads) {
        status = FERRY_OK;
        fy_list_append(&crew.waiting, &duty->node);
    } else {
        crew.count--;
        crew.heavy -= duty->heavy;
    }
    pthread_mutex_unlock(&crew.lock);
    return status;
}
