/* What passes between the launcher and a rank that it has started.
 *
 * The job goes down standard input, as records: a tag, text, and a NUL. An empty record ends it.
 * That keeps the secret out of command lines, and users' text away from every shell.
 *
 * Events come up standard output, a line each: the marker, then a struct event as JSON. The
 * marker tells them from whatever a login script prints. */
#pragma once

#define EVENT_MARKER "@thorring "

enum record_tag {
    RECORD_ARGUMENT = 'A', /* of the command line, in order */
    RECORD_VARIABLE = 'V', /* NAME=VALUE */
    RECORD_FOLDER = 'F',
    RECORD_SECRET = 'S',
    RECORD_RENDEZVOUS = 'R',
    RECORD_RANK = 'K',
    RECORD_WORLD = 'W',
    RECORD_ENGINE = 'E',
    RECORD_HOST = 'H',
    RECORD_LANES = 'L',
    RECORD_SHAPING = 'P',
    RECORD_SAVES = 'O',
    RECORD_EXAMINES = 'X',
    RECORD_FAILED_STEP = 'D',
    RECORD_STAYS = 'T' /* another job follows the outcome */
};

/* A job fits an empty pipe, so writing one never waits. */
enum { MAX_JOB_BYTES = 65536 };
enum { CAPTURE_PIECE_BYTES = 32768 };
