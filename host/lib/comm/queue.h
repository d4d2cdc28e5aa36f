/* Runs a communicator's calls in the order in which they were made. A blocking call runs on the
 * caller's thread if no call is ahead of it. Every other call runs on the queue's thread. */
#pragma once

#include "lib/comm/state.h"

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
