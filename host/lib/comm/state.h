/* The communicator's data, which the files in this folder share. */
#pragma once

#include "lib/bootstrap/membership.h"
#include "lib/engine/engine.h"

#include <pthread.h>

struct queued_call {
    struct call call;
    bool marked; /* the call waits for an event recorded on the caller's stream */
};

/* Requests are numbered from 1, and request n is at n % MAX_CALLS_IN_FLIGHT. */
struct queue {
    pthread_t runner;
    bool runner_started;
    /* Admits one submitter at a time. It is held while an event is recorded on the caller's stream,
     * which can block, so thorring_test() and thorring_wait() never take it. */
    pthread_mutex_t submit_lock;
    pthread_mutex_t lock; /* guards the fields below, and is never held across a blocking call */
    pthread_cond_t work;
    pthread_cond_t done;
    uint64_t submitted;
    uint64_t finished;
    uint64_t succeeded; /* requests 1 to this one succeeded; after a failure, all later ones fail */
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
