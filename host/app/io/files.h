/* Reading files whole or in part, and replacing them atomically. */
#pragma once

#include "base/error.h"

#include <limits.h>

/* Gives the text in `*text`, to be freed, without a byte order mark. */
thorring_status read_text_file(const char *path, uint64_t limit_bytes, char **text,
                               struct error *error);
/* All of the bytes, or an error. `path` is for its message. */
thorring_status read_at(int fd, const char *path, void *data, uint64_t bytes, uint64_t offset,
                        struct error *error);
/* `name` in the folder of `path`. */
thorring_status path_beside(const char *path, const char *name, char beside[static PATH_MAX],
                            struct error *error);

/* Replaces a file with a line of text, atomically. Its contents are then on disk. */
thorring_status write_text_file(const char *path, const char *text, struct error *error);

/* A file that takes its name only when it is complete. Zero it before draft_open(). */
struct draft {
    bool open;
    bool streams; /* the path is a device or a pipe, which is written directly */
    int fd;
    char path[PATH_MAX];
    char temporary[PATH_MAX]; /* empty while it has no name */
};

/* Reserves `bytes` at once, so that a full disk is found before the work is done. */
thorring_status draft_open(struct draft *draft, const char *path, uint64_t bytes,
                           struct error *error);
thorring_status draft_write(struct draft *draft, const void *data, uint64_t bytes,
                            struct error *error);
/* Puts the contents on disk. */
thorring_status draft_sync(struct draft *draft, struct error *error);
/* Then moves them to `draft->path`. */
thorring_status draft_commit(struct draft *draft, struct error *error);
/* Discards what has not been committed. */
void draft_close(struct draft *draft);
