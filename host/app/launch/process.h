/* One rank as the launcher sees it: a child process, which is the rank itself or an ssh to it. */
#pragma once

#include "app/config/hosts.h"

#include <sys/types.h>

enum { STREAM_EVENTS, STREAM_ERRORS, STREAM_COUNT };

struct line_stream {
    int fd;
    char *text;
    size_t length;
    size_t taken;
};

struct process {
    pid_t pid; /* 0 before it starts and after it has been collected */
    bool remote;
    bool supervised;
    int input;
    struct line_stream streams[STREAM_COUNT];
    int wait_status;
};

/* `network` holds the private network, or is 0. */
thorring_status process_start(struct process *process, const struct options *options,
                              const struct place *place, unsigned rank, pid_t network,
                              struct error *error);
/* `command` is for the host's login shell. */
thorring_status process_start_remote(struct process *process, const struct options *options,
                                     const struct place *place, const char *command,
                                     struct error *error);
/* Whether a rank there starts without ssh. */
bool place_is_this_machine(const struct options *options, const struct place *place);
/* The next whole line, valid until the next call; NULL if there is none yet. */
char *process_read_line(struct process *process, unsigned stream);
/* True once, when it has ended. */
bool process_collect(struct process *process);
/* Begins to end the rank, wherever it runs. */
void process_dismiss(struct process *process);
/* Kills the child if it still runs. */
void process_close(struct process *process);

/* Makes this process a child that dies with its `parent`, unless that is 0, and runs `argv`. */
_Noreturn void become_child(pid_t parent, char *const argv[]);
/* The word after `thorring rank`. */
char *process_role(const struct options *options, bool remote);
thorring_status own_program(char path[static PATH_MAX], struct error *error);
