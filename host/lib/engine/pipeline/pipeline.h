/* Runs a schedule over channels and a device, as a state machine that never blocks.
 *
 * Threads drive it by calling pipeline_send(), pipeline_receive() and pipeline_advance() until
 * `done` is set. Any number of threads may do so, but each sender and each receiver belongs to one
 * thread. Each of the three functions adds WANT_* flags to `*wants`, to say what it is waiting for.
 * After an error the pipeline can only be closed. */
#pragma once

#include "lib/engine/pipeline/inflow.h"
#include "lib/engine/pipeline/outflow.h"

/* With room for `channels`. False if there is no memory; it is to be closed either way. */
bool pipeline_open(struct pipeline *pipeline, unsigned channels);
void pipeline_close(struct pipeline *pipeline);
/* Both ends add a link's channels in the same order. `dialed` says that this rank made it. */
void pipeline_add_channel(struct pipeline *pipeline, struct channel *channel, unsigned peer,
                          bool dialed);
void pipeline_begin(struct pipeline *pipeline, const struct transfer_job *job);
/* Makes the call stop after this many of the ring's exchanges, or after the same fraction of
 * another schedule. Call it only while no thread drives the pipeline. */
void pipeline_limit(struct pipeline *pipeline, unsigned exchanges);

/* Collects the work that the device has finished, and prepares the segments that can be sent next.
 */
thorring_status pipeline_advance(struct pipeline *pipeline, unsigned *wants, struct error *error);
