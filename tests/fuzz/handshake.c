/* Fuzzes both ends of the handshake, and the messages that a member may send after it. */
#include "fuzz.h"
#include "lib/bootstrap/rendezvous.h"
#include "lib/transport/mailbox.h"
#include "lib/transport/wire_error.h"

#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

static void shake_hands(int fd, bool listens)
{
    static const struct settings settings = {.world = 2, .key = "the secret"};
    struct handshake handshake = {HANDSHAKE_AWAIT_CHALLENGE, fd, .settings = &settings};
    if (listens)
        handshake_accept(&handshake, &settings, fd);
    for (unsigned turn = 0; turn < 8; turn++)
        handshake_advance(&handshake);
    REQUIRE(handshake.state != HANDSHAKE_DONE && handshake.state != HANDSHAKE_AWAIT_COMMITMENT);
    REQUIRE(handshake_failure_text(&handshake));
    handshake_drop(&handshake);
}

static void read_requests(int fd)
{
    static const struct member first = {THORRING_VERSION, .world = 3};
    struct mailbox mailbox;
    struct error error;
    REQUIRE(!mailbox_open(&mailbox, fd, sizeof(struct join_request), 1, &error));
    while (mailbox_receive(&mailbox) > 0) {
        struct join_request request = {0};
        memcpy(&request, mailbox.body, mailbox.header.bytes);
        member_sanitize(&request.member);
        wire_error_sanitize(&request.problem, first.world);
        REQUIRE(member_check(&request.member, &first, &error) || request.member.rank < first.world);
        REQUIRE(strlen(request.problem.message) < sizeof request.problem.message);
    }
    mailbox_close(&mailbox);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];
    if (size < 1 || size > 65536)
        return 0;
    REQUIRE(sodium_init() >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(write(ends[1], data + 1, size - 1) == (ssize_t)size - 1);
    if (data[0] % 3 == 2)
        read_requests(ends[0]);
    else
        shake_hands(ends[0], data[0] % 3);
    close(ends[1]);
    return 0;
}
