/* Logs the stages of a communicator's set-up, at the info level. */
#pragma once

#include "lib/engine/engine.h"

/* Before the rendezvous: the configuration, the device and this host's interfaces. */
void log_configuration(const struct engine_context *context, const struct member *self);
/* After the rendezvous: each rank, and the control connection to it. */
void log_roster(const struct engine_context *context, const int *control_fds);
void log_data_connections(const struct engine_context *context);
/* At the end: the lanes and the path that were chosen. */
void log_ready(const struct engine_context *context);
