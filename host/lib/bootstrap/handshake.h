/* The opening of every connection: each end proves that it knows the job's secret.
 *
 *   listener  challenge   magic, protocol, nonce
 *   caller    response    nonce, claim, proof
 *   listener  answer      accepted or why not, proof
 *   caller    commitment  sent only on the connections that the caller keeps
 *
 * The listener proves itself last, so a stranger collects nothing to guess the secret against. */
#pragma once

#include "lib/common/settings.h"
#include "lib/transport/socket.h"

enum purpose { PURPOSE_JOIN, PURPOSE_CONTROL, PURPOSE_DATA };
enum { NONCE_BYTES = 32, PROOF_BYTES = 32 };

struct claim {
    uint64_t epoch; /* 0 when joining */
    uint32_t purpose;
    uint16_t from;
    uint16_t to;
};

/* This is connection `index` of the `total` that make a link, and belongs to the link's `lane`. */
struct commitment {
    uint16_t index;
    uint16_t total;
    uint16_t lane;
};

enum handshake_state {
    HANDSHAKE_IDLE,
    HANDSHAKE_AWAIT_CHALLENGE,
    HANDSHAKE_AWAIT_RESPONSE,
    HANDSHAKE_AWAIT_ANSWER,
    HANDSHAKE_AWAIT_COMMITMENT,
    HANDSHAKE_DONE,
    HANDSHAKE_FAILED /* and closed */
};

struct handshake {
    enum handshake_state state;
    int fd;
    int cause; /* after a failure, an errno: EKEYREJECTED for a wrong secret */
    in_addr_t peer;
    const struct settings *settings;
    size_t received_bytes;
    struct {
        struct {
            char magic[8];
            uint64_t protocol;
            uint8_t nonce[NONCE_BYTES];
        } challenge;
        uint8_t nonce[NONCE_BYTES];
        struct claim claim;
        uint8_t proof[PROOF_BYTES];
    } transcript; /* the response starts at its `nonce` */
    struct {
        uint64_t refusal;
        uint8_t proof[PROOF_BYTES];
    } answer;
    struct commitment commitment;
};

void handshake_call(struct handshake *handshake, const struct settings *settings,
                    const struct route *route, struct claim claim);
void handshake_greet(struct handshake *handshake, const struct settings *settings, int fd);
/* Call when the descriptor is readable. */
void handshake_advance(struct handshake *handshake);
/* Ends a caller's finished handshake and gives up its descriptor, or -1 if that fails. */
int handshake_commit(struct handshake *handshake, struct commitment commitment);
void handshake_drop(struct handshake *handshake);
/* Why it has not succeeded. */
const char *handshake_trouble(const struct handshake *handshake);

static inline bool handshake_pending(const struct handshake *handshake)
{
    return handshake->state > HANDSHAKE_IDLE && handshake->state < HANDSHAKE_DONE;
}
