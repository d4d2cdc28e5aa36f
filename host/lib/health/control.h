/* The control connections and the thread that serves them. That thread owns every deadline of a
 * running communicator: anything else that waits only has to watch the failure. */
#pragma once

#include "lib/common/failure.h"
#include "lib/health/monitor.h"

struct control;

/* Takes the descriptors out of `fds`. The communicator's set-up counts as entered. */
thorring_status control_start(struct control **control, const struct settings *settings,
                              const struct roster *roster, int *fds, struct failure *failure,
                              struct error *error);
/* Waits until no rank needs this one for a call that it has made, or for the verdict. Accepts NULL.
 */
void control_finish(struct control *control);
/* Says goodbye. Accepts NULL. */
void control_stop(struct control *control);

/* With NULL, the earlier observer is no longer called once this returns. */
void control_observe(struct control *control, observer *observe, void *engine);

/* Returns the call's number. */
uint64_t control_enter(struct control *control, const struct signature *signature);
void control_leave(struct control *control);
/* Fills in how often the link was looked at, and found busy, since the last time. */
void control_count_looks(struct control *control, thorring_timing *timing);
/* Engines add to this as they make progress. */
atomic_uint_fast64_t *control_moved_bytes(struct control *control);

/* Within a call: rank r is sent the `bytes` at `input + r * stride`, and `output` takes `bytes`
 * from each rank. It also compares the ranks' signatures. A stride of 0 is an all-gather, and 0
 * bytes a barrier. */
thorring_status control_exchange(struct control *control, const void *input, uint64_t stride,
                                 void *output, uint64_t bytes, struct error *error);

/* Tells the job what went wrong on this rank, waits for the verdict, and replaces `error` with it.
 * This rank's name goes before the message. */
thorring_status control_fail(struct control *control, struct error *error);
