#include "app/io/progress.h"

#include "app/io/units.h"
#include "base/thread.h"

#define REFRESH_INTERVAL_NS (250 * MS)

static struct {
    pthread_mutex_t lock;
    pthread_t thread;
    int stop_wakeup;
    void (*show)(const char *text);
    char heading[48];
    const char *phase;
    uint64_t total_bytes;
    uint64_t done_bytes; /* with `followed`, the bytes that it had sent at the start */
    thorring_comm *followed;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER};

static uint64_t sent_bytes(thorring_comm *comm)
{
    uint64_t bytes = 0;
    for (int lane = 0; thorring_comm_lane(comm, lane); lane++)
        if (thorring_comm_lane(comm, lane)->chosen)
            bytes += thorring_comm_sent_bytes(comm, lane);
    return bytes;
}

static void *refresh_until_stopped(void *unused)
{
    (void)unused;
    struct pollfd stop = {.fd = state.stop_wakeup, .events = POLLIN};
    for (poll_for(&stop, 1, REFRESH_INTERVAL_NS); !stop.revents;
         poll_for(&stop, 1, REFRESH_INTERVAL_NS)) {
        char text[96];
        pthread_mutex_lock(&state.lock);
        uint64_t done =
            state.followed ? sent_bytes(state.followed) - state.done_bytes : state.done_bytes;
        snprintf(text, sizeof text, "%s: %s", state.heading, state.phase);
        if (state.total_bytes > 0)
            text_append(text, sizeof text, ", %.0f%%",
                        100.0 * (double)min_u64(done, state.total_bytes) /
                            (double)state.total_bytes);
        pthread_mutex_unlock(&state.lock);
        state.show(text);
    }
    state.show("");
    return NULL;
}

thorring_status progress_start(void (*show)(const char *text), struct error *error)
{
    state.show = show;
    progress_phase("starting", 0);
    if (!show)
        return THORRING_OK;
    TRY(wakeup_open(&state.stop_wakeup, error));
    return thread_start(&state.thread, "progress", refresh_until_stopped, NULL, error);
}

void progress_stop(void)
{
    if (!state.show)
        return;
    wakeup_signal(state.stop_wakeup);
    pthread_join(state.thread, NULL);
    close_fd(&state.stop_wakeup);
}

void progress_heading(const char *format, ...)
{
    pthread_mutex_lock(&state.lock);
    FORMAT_ARGUMENTS(state.heading, format);
    pthread_mutex_unlock(&state.lock);
}

void progress_phase(const char *name, uint64_t total_bytes)
{
    pthread_mutex_lock(&state.lock);
    state.phase = name;
    state.total_bytes = total_bytes;
    state.done_bytes = 0;
    state.followed = NULL;
    pthread_mutex_unlock(&state.lock);
}

void progress_add(uint64_t bytes)
{
    pthread_mutex_lock(&state.lock);
    state.done_bytes += bytes;
    pthread_mutex_unlock(&state.lock);
}

void progress_follow(thorring_comm *comm)
{
    pthread_mutex_lock(&state.lock);
    state.done_bytes = sent_bytes(comm);
    state.followed = comm;
    pthread_mutex_unlock(&state.lock);
}
