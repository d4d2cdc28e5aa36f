#include "app/launch/script.h"

#include "base/thread.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_NS (20 * SECOND)

static bool says_ready(const char *text)
{
    return strstr(text, "ready\n") == text || strstr(text, "\nready\n");
}

/* Reads until "ready" or the end, and says which. */
static bool await_ready(int fd, char *text, size_t capacity)
{
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    size_t length = 0;
    for (uint64_t end_ns = now_ns() + PATIENCE_NS; now_ns() < end_ns;) {
        poll_until(&readable, 1, end_ns);
        ssize_t count = readable.revents ? read(fd, text + length, capacity - 1 - length) : 0;
        if (readable.revents && count <= 0)
            break;
        length += (size_t)count;
        if (says_ready(text))
            return true;
    }
    if (length > 0 && text[length - 1] == '\n')
        text[length - 1] = '\0';
    return false;
}

thorring_status script_start(struct script *script, char *const argv[], struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return FAIL_ERRNO(error, "socketpair");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3; fd++)
        posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
    int cause = posix_spawnp(&script->pid, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    script->socket = ends[0];
    if (cause != 0) {
        close(ends[0]);
        script->pid = 0;
        return FAIL(error, THORRING_UNAVAILABLE, "cannot run %s: %s", argv[0], strerror(cause));
    }
    char text[4096] = "";
    if (await_ready(script->socket, text, sizeof text))
        return THORRING_OK;
    script_stop(script);
    return FAIL(error, THORRING_UNAVAILABLE, "%s", *text ? text : "it gave no answer");
}

void script_stop(struct script *script)
{
    if (!script->pid)
        return;
    shutdown(script->socket, SHUT_WR);
    for (uint64_t end_ns = now_ns() + PATIENCE_NS;
         waitpid(script->pid, NULL, WNOHANG) == 0 && now_ns() < end_ns;)
        poll_for(NULL, 0, 2 * MS);
    close(script->socket);
    script->pid = 0;
}
