#include "app/launch/installer.h"

#include "app/launch/process.h"
#include "app/launch/protocol.h"
#include "base/thread.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Files are kept by their hash and linked into each build's folder, so NCCL travels once. A build
 * takes its name only when it has run there, and the newest three are kept. The script has no
 * single quote, and is one line, to pass through any login shell. */
static const char RECEIVE[] =
    "exec sh -ec 'say() { echo \"" EVENT_MARKER "$1\"; }; "
    "mkdir -p \"$HOME/" DEPLOY_FOLDER "/files\"; cd \"$HOME/" DEPLOY_FOLDER "\"; "
    "exec 9>lock; flock 9; rm -rf new; mkdir -p new/lib; trap \"rm -rf new\" EXIT; "
    "is_whole() { [ \"$(sha256sum \"$1\" 2>&- | cut -c-64)\" = $hash ]; }; "
    "say ready; read -r build; "
    "while read -r hash bytes name && [ $hash != end ]; do "
    "if is_whole files/$hash; then say have; else say want; head -c $bytes >new/part; "
    "is_whole new/part || { echo \"$name came damaged\" >&2; exit 4; }; "
    "chmod 755 new/part; mv new/part files/$hash; fi; "
    "ln -f files/$hash \"new/$name\"; done; [ \"$hash\" = end ]; "
    "LD_LIBRARY_PATH=$PWD/new/lib new/thorring --version >/dev/null; "
    "sync -f .; rm -rf \"$build\"; mv new \"$build\"; touch \"$build\"; "
    "ls -dt [0-9]*/ | tail -n +4 | xargs rm -rf; find files -type f -links 1 -delete; say done'";

struct installer {
    struct delivery *delivery;
    struct process process;
    bool has_answered;
    char last_words[256];
};

static uint64_t patience_ns(const struct installer *installer)
{
    return min_u64(installer->delivery->options->config.join_timeout_ms, UINT32_MAX) * MS;
}

/* The host's next answer, or NULL if it has none yet. */
static const char *listen(struct installer *installer)
{
    for (const char *line; (line = process_read_line(&installer->process, STREAM_ERRORS));)
        if (*line)
            COPY_TEXT(installer->last_words, line);
    for (const char *line; (line = process_read_line(&installer->process, STREAM_EVENTS));)
        if (strstr(line, EVENT_MARKER))
            return strstr(line, EVENT_MARKER) + strlen(EVENT_MARKER);
    return NULL;
}

static thorring_status give_up(struct installer *installer, struct error *error)
{
    for (uint64_t end_ns = now_ns() + SECOND;
         !process_collect(&installer->process) && now_ns() < end_ns;)
        poll_for(NULL, 0, MS);
    listen(installer);
    if (installer->process.pid)
        return FAIL(error, THORRING_TIMEOUT, "it has stopped answering");
    if (WEXITSTATUS(installer->process.wait_status) != 255)
        return FAIL(error, THORRING_UNAVAILABLE, "it cannot take this build: %s",
                    installer->last_words);
    if (installer->has_answered)
        return FAIL(error, THORRING_PEER_LOST, "it lost its ssh connection");
    return FAIL(error, THORRING_PEER_LOST, "it is unreachable, or needs a key (ssh-copy-id %s): %s",
                installer->delivery->place->login, installer->last_words);
}

static thorring_status await_answer(struct installer *installer, const char **answer,
                                    struct error *error)
{
    const struct line_stream *streams = installer->process.streams;
    for (uint64_t end_ns = now_ns() + patience_ns(installer); !(*answer = listen(installer));) {
        struct pollfd fds[] = {{streams[STREAM_EVENTS].fd, POLLIN, 0},
                               {streams[STREAM_ERRORS].fd, POLLIN, 0}};
        if (fds[0].fd < 0 || now_ns() >= end_ns)
            return give_up(installer, error);
        poll_until(fds, LENGTH(fds), end_ns);
    }
    installer->has_answered = true;
    return THORRING_OK;
}

static thorring_status send(struct installer *installer, const char *data, uint64_t bytes,
                            struct error *error)
{
    struct pollfd writable = {installer->process.input, POLLOUT, 0};
    for (uint64_t done = 0; done < bytes;) {
        poll_for(&writable, 1, patience_ns(installer));
        ssize_t count = write(writable.fd, data + done, bytes - done);
        if (count < 0 && (errno != EAGAIN || !writable.revents))
            return give_up(installer, error);
        done += count > 0 ? (uint64_t)count : 0;
    }
    return THORRING_OK;
}

static thorring_status converse(struct installer *installer, struct error *error)
{
    const struct bundle *bundle = installer->delivery->bundle;
    const char *answer;
    char line[512];
    TRY(await_answer(installer, &answer, error));
    snprintf(line, sizeof line, "%s\n", build_name());
    TRY(send(installer, line, strlen(line), error));
    for (const struct parcel *at = bundle->parcels; at < bundle->parcels + bundle->count; at++) {
        snprintf(line, sizeof line, "%.64s %" PRIu64 " %.255s\n", at->sha256, at->bytes, at->name);
        TRY(send(installer, line, strlen(line), error));
        TRY(await_answer(installer, &answer, error));
        if (strcmp(answer, "want") != 0)
            continue;
        TRY(send(installer, at->data, at->bytes, error));
        installer->delivery->sent_bytes += at->bytes;
    }
    TRY(send(installer, "end\n", strlen("end\n"), error));
    return await_answer(installer, &answer, error);
}

void installer_deliver(struct delivery *delivery)
{
    struct installer installer = {delivery};
    struct error *error = &delivery->error;
    if (process_start_remote(&installer.process, delivery->options, delivery->place, RECEIVE,
                             error) == THORRING_OK)
        converse(&installer, error);
    process_close(&installer.process);
}
