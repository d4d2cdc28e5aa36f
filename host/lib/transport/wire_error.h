/* Converts an error to and from the form in which it travels between ranks. */
#pragma once

#include "lib/transport/wire.h"

struct wire_error error_to_wire(const struct error *error);
/* Returns the status. Sanitize an error from another rank first. */
thorring_status error_from_wire(struct error *error, const struct wire_error *wire);
/* Makes an error from another rank safe to use: terminates the message, and replaces a status, kind
 * or rank that is out of range. */
void wire_error_sanitize(struct wire_error *wire, unsigned world);
