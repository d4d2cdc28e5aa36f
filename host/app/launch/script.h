/* A helper process that sets something up, says "ready", and undoes it when its input ends. Only we
 * hold that input, so it ends however we do. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Scripts begin with this: ip and tc are not on an ordinary user's PATH. */
#define SCRIPT_PATH "PATH=$PATH:/usr/sbin:/sbin; "

struct script {
    pid_t pid; /* 0 for none */
    int socket;
};

/* Fails with THORRING_UNAVAILABLE and whatever it printed. */
thorring_status script_start(struct script *script, char *const argv[], struct error *error);
void script_stop(struct script *script);
