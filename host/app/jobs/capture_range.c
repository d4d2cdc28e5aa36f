#include "app/jobs/capture_range.h"

#include "base/thread.h"
#include "base/trace.h"

#include <stdlib.h>

static uint64_t longest_ns(void)
{
    const char *seconds = getenv("THORRING_NSYS_SECONDS");
    return (seconds ? min_u64(strtoull(seconds, NULL, 10), UINT32_MAX) : 290) * SECOND;
}

static void *end_in_time(void *argument)
{
    struct window *window = argument;
    struct pollfd closed = {.fd = window->wakeup, .events = POLLIN};
    for (uint64_t end_ns = now_ns() + longest_ns(); !closed.revents && now_ns() < end_ns;)
        poll_until(&closed, 1, end_ns);
    if (!closed.revents)
        job_say(window->job,
                "warning: the capture is cut short after %g s, since Nsight supports five minutes",
                to_seconds(longest_ns()));
    trace_end(&window->range);
    return NULL;
}

thorring_status window_open(struct window *window, const struct job *job, struct error *error)
{
    window->job = job;
    window->range = trace_begin(TRACE_TIMED_STEPS, 0);
    if (!window->range)
        return THORRING_OK;
    TRY(wakeup_open(&window->wakeup, error));
    TRY(thread_start(&window->timer, "capture", end_in_time, window, error));
    window->is_timed = true;
    return THORRING_OK;
}

void window_close(struct window *window)
{
    if (window->is_timed) {
        wakeup_signal(window->wakeup);
        pthread_join(window->timer, NULL);
        close_fd(&window->wakeup);
    }
    window->is_timed = false;
    trace_end(&window->range);
}
