/* Flow control for the peer path. The receiver sends credit against the direction of the data, on a
 * link's first channel. Call both functions without the lock. */
#pragma once

#include "lib/engine/pipeline/state.h"

/* Tells the sender how far the receive window now reaches. */
thorring_status credit_grant(struct pipeline *pipeline, struct receiver *receiver, unsigned *wants,
                             struct error *error);
/* Reads the credit that the receiver has granted. */
thorring_status credit_take(struct pipeline *pipeline, struct sender *sender, unsigned *wants,
                            struct error *error);
