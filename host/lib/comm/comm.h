/* The communicator: the public API over an engine and the control plane. */
#pragma once

#include "lib/bootstrap/membership.h"
#include "lib/common/last_error.h"
#include "lib/engine/engine.h"

#include <pthread.h>

struct queued_call {
    struct call call;
    bool marked; /* it waits for a mark on the caller's stream */
};

/* Requests are numbered from 1, and request n is at n % MAX_CALLS_IN_FLIGHT. */
struct queue {
    pthread_t runner;
    bool runner_started;
    pthread_mutex_t lock; /* guards all that follows */
    pthread_cond_t work;
    pthread_cond_t done;
    uint64_t submitted;
    uint64_t finished;
    uint64_t succeeded; /* failure sticks, so these are the first requests */
    bool running;
    bool stopping;
    struct error failure;          /* what every later request reports */
    struct planted_faults planted; /* for the next all-reduce */
    struct queued_call calls[MAX_CALLS_IN_FLIGHT];
};

struct allocation;

struct thorring_comm {
    struct engine_context context;
    struct engine *engine;
    struct queue queue;
    struct membership membership;
    atomic_uint_fast64_t abort_ns;
    atomic_bool abort_hung; /* the engine has not halted yet, and may use buffers at any time */
    atomic_uint aborting;   /* threads inside thorring_comm_abort() */
    pthread_mutex_t allocations_lock; /* also held while halting again after a hung abort */
    struct allocation *allocations;
};

/* `parent` is NULL for a new job. A failure is published. */
thorring_status comm_make(const struct settings *settings, const struct membership *parent,
                          thorring_comm **made, struct error *error);

/* Waits, up to the abort timeout, until neither the engine nor the GPU can be using any memory.
 * Fails with THORRING_BUFFERS_IN_USE. */
thorring_status comm_await_idle(thorring_comm *comm, struct error *error);

/* Connects to the ranks that the engine needs, over the best lanes. */
thorring_status links_connect(struct engine_context *context, struct rendezvous *rendezvous,
                              struct error *error);
void links_close(struct engine_context *context);

void queue_init(struct queue *queue);
thorring_status queue_start(thorring_comm *comm, struct error *error);
/* Waits for the calls in flight. */
void queue_stop(struct queue *queue);
/* With no `request`, waits for the call. A collective is ordered after `stream`. */
thorring_status queue_submit(thorring_comm *comm, const struct call *call, void *stream,
                             thorring_request *request, struct error *error);
thorring_status queue_outcome(struct queue *queue, thorring_request request, bool wait,
                              struct error *error);
void queue_plant(thorring_comm *comm, const thorring_fault *fault);

bool allocator_draws_on_host(const struct engine_context *context);
/* With `release` false the memory is forgotten instead, because the GPU may still use it. */
void allocator_close(thorring_comm *comm, bool release);

/* What a public function returns. `comm` may be NULL. */
thorring_status published(thorring_comm *comm, thorring_status status, const struct error *error);
