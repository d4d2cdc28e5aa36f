/* The launcher's end of the job; commands/rank.c reads it. */
#include "app/launch/launch.h"
#include "app/launch/network.h"
#include "app/launch/protocol.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct packet {
    size_t length;
    char records[MAX_JOB_BYTES];
};

/* `length` grows even when there is no room. */
static void add(struct packet *packet, enum record_tag tag, const char *text)
{
    size_t bytes = strlen(text) + 2;
    if (packet->length + bytes < sizeof packet->records)
        snprintf(packet->records + packet->length, bytes, "%c%s", tag, text);
    packet->length += bytes;
}

static bool is_passed_on(const char *variable)
{
    static const char *const prefixes[] = {"NCCL_", "THORRING_NCCL_", "THORRING_NSYS_",
                                           "THORRING_LOG="};
    for (size_t i = 0; i < LENGTH(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void add_number(struct packet *packet, enum record_tag tag, unsigned number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    add(packet, tag, text);
}

thorring_status assignment_send(int fd, const struct assignment *assignment, struct error *error)
{
    const struct round *round = assignment->round;
    struct packet packet = {0};
    char folder[PATH_MAX];
    for (int i = 0; i < assignment->options->argc; i++)
        add(&packet, RECORD_ARGUMENT, assignment->options->argv[i]);
    for (size_t i = 0; i < LENGTH(round->arguments) && round->arguments[i]; i++)
        add(&packet, RECORD_ARGUMENT, round->arguments[i]);
    for (char **variable = environ; *variable; variable++)
        if (is_passed_on(*variable))
            add(&packet, RECORD_VARIABLE, *variable);
    if (getcwd(folder, sizeof folder))
        add(&packet, RECORD_FOLDER, folder);
    add(&packet, RECORD_SECRET, assignment->secret);
    add(&packet, RECORD_RENDEZVOUS, assignment->rendezvous);
    add_number(&packet, RECORD_RANK, assignment->rank);
    add_number(&packet, RECORD_WORLD, assignment->world);
    add_number(&packet, RECORD_ENGINE, round->engine);
    add_number(&packet, RECORD_SHAPING, assignment->options->shaping);
    if (assignment->options->shaping == SHAPING_PRIVATE)
        add(&packet, RECORD_LANES, NETWORK_LANES);
    if (*assignment->place->login)
        add(&packet, RECORD_HOST, place_host(assignment->place));
    if (*assignment->place->lanes)
        add(&packet, RECORD_LANES, assignment->place->lanes);
    add_number(&packet, RECORD_FAILED_STEP, (unsigned)round->failed_step);
    if (round->saves)
        add(&packet, RECORD_SAVES, "");
    if (round->examines)
        add(&packet, RECORD_EXAMINES, "");
    if (round->stays)
        add(&packet, RECORD_STAYS, "");
    if (++packet.length > sizeof packet.records)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "the options and NCCL's variables are over the limit of 64 KiB");

    /* A rank that has gone is reported when it is collected. */
    ssize_t written = write(fd, packet.records, packet.length);
    if (written != (ssize_t)packet.length && !(written < 0 && errno == EPIPE))
        return FAIL(error, THORRING_SYSTEM_ERROR, "cannot hand rank %u its job", assignment->rank);
    return THORRING_OK;
}
