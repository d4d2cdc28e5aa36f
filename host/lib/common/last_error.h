/* The error and the verdict of each thread's last failed call. */
#pragma once

#include "base/error.h"

/* Keeps the error for thorring_last_error() and thorring_last_verdict(), and returns the status.
 * `verdict` may be NULL. */
thorring_status error_publish(const struct error *error, const thorring_verdict *verdict);
