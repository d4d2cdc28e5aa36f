/* What the sending and receiving halves of the pipeline share: submitting work to the device,
 * publishing progress, and reporting a broken link. */
#pragma once

#include "lib/engine/pipeline/state.h"

/* Call with the lock held, after any change that another thread may be waiting for. It raises
 * `generation`, updates what the control thread reads, and sets `done` at the end of the call. */
void pipeline_changed(struct pipeline *pipeline);
/* Call with the lock held. The lock is released meanwhile, because the CPU device does the work
 * before it returns. */
thorring_status pipeline_submit(struct pipeline *pipeline, unsigned ticket, const struct work *work,
                                bool *finished, struct error *error);
/* Turns a device's THORRING_IN_PROGRESS into THORRING_OK with `*finished` false. */
thorring_status device_answer(thorring_status status, bool *finished);
/* Fills in the error for a failed send or receive. `result` is the channel's negated errno. */
thorring_status link_broke(const struct pipeline *pipeline, unsigned from, unsigned to,
                           ssize_t result, struct error *error);
