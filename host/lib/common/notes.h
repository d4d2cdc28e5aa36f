/* The choices and warnings that a communicator collects for thorring_info's `notes`. */
#pragma once

#include "lib/common/settings.h"

struct notes {
    const struct settings *settings;
    char text[2048]; /* one note on each line */
};

void notes_add(struct notes *notes, const char *format, ...) PRINTF_LIKE(2);
