/* The last step of every public function that can fail. */
#pragma once

#include "lib/comm/state.h"
#include "lib/common/last_error.h"

/* Returns `status`. If that is a failure, it first stores `error` and the communicator's verdict
 * for thorring_last_error() and thorring_last_verdict(). `comm` may be NULL. */
thorring_status publish_result(thorring_comm *comm, thorring_status status,
                               const struct error *error);
