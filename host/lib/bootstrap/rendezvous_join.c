/* The rendezvous as every rank but 0 sees it. */
#include "base/thread.h"
#include "lib/bootstrap/dialer.h"
#include "lib/bootstrap/rendezvous.h"
#include "lib/transport/mailbox.h"
#include "lib/transport/wire_error.h"

#include <netdb.h>
#include <string.h>

/* The pause between look-ups of a name that does not resolve, which spares the name server. */
#define RESOLVE_RETRY_NS (250 * MS)

/* Adds rank 0's addresses to the dialer. Returns getaddrinfo()'s last error, or 0. */
static int resolve(const struct rendezvous *rendezvous, struct dialer *dialer)
{
    in_addr_t addresses[2 * MAX_INTERFACES] = {LOOPBACK_ADDRESS};
    unsigned count = rendezvous->on_loopback;
    int lookup_error = 0;
    char hosts[sizeof rendezvous->hosts];
    COPY_TEXT(hosts, rendezvous->on_loopback ? "" : rendezvous->hosts);
    char *rest;
    for (char *host = strtok_r(hosts, ",", &rest); host; host = strtok_r(NULL, ",", &rest)) {
        struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
        struct addrinfo *found;
        int result = getaddrinfo(host, NULL, &hints, &found);
        if (result != 0) {
            lookup_error = result;
            continue;
        }
        for (struct addrinfo *at = found; at && count < LENGTH(addresses); at = at->ai_next)
            addresses[count++] = ((struct sockaddr_in *)at->ai_addr)->sin_addr.s_addr;
        freeaddrinfo(found);
    }
    dialer_set_addresses(dialer, addresses, count, &rendezvous->self.member.interfaces);
    return lookup_error;
}

static thorring_status reach_host(struct rendezvous *rendezvous, struct dialer *dialer,
                                  struct error *error)
{
    const struct settings *settings = rendezvous->settings;
    /* Under a scheduler rank 0's name may not exist yet. */
    for (int lookup_error = resolve(rendezvous, dialer); dialer->count == 0;
         lookup_error = resolve(rendezvous, dialer)) {
        if (now_ns() >= rendezvous->deadline_ns)
            return FAIL(error, THORRING_TIMEOUT, "cannot find the address of rank 0, '%s': %s",
                        rendezvous->hosts, gai_strerror(lookup_error));
        poll_for(NULL, 0, RESOLVE_RETRY_NS);
    }
    for (;;) {
        TRY(dialer_advance(dialer, &rendezvous->fds[0], error));
        if (rendezvous->fds[0] >= 0)
            return THORRING_OK;
        if (now_ns() >= rendezvous->deadline_ns) {
            error_format(error, THORRING_TIMEOUT, "rank 0 is missing or unreachable after %g s:",
                         to_seconds(settings->join_timeout_ns));
            dialer_explain(dialer, error);
            return THORRING_TIMEOUT;
        }
        TRY(listener_wait(&rendezvous->listener,
                          (struct waiting){.calls = dialer->calls, .call_count = dialer->count},
                          min_u64(dialer->next_ns, rendezvous->deadline_ns), error));
    }
}

/* Only rank 0 knows which ranks are missing, so its refusal must arrive before this deadline. It
 * does, because rank 0 started its own timer before this rank reached it. */
static thorring_status await_answer(struct rendezvous *rendezvous, struct mailbox *mailbox,
                                    struct error *error)
{
    uint64_t deadline_ns = rendezvous->self.problem.status
                               ? rendezvous->deadline_ns
                               : now_ns() + rendezvous->settings->join_timeout_ns + SECOND;
    struct iovec request = {&rendezvous->self, sizeof rendezvous->self};
    mailbox_post(mailbox, MESSAGE_JOIN, &request, 1);
    for (;;) {
        mailbox_flush(mailbox);
        int result = mailbox_receive(mailbox);
        if (result > 0)
            return THORRING_OK;
        if (result < 0)
            return FAIL(error, THORRING_PEER_LOST,
                        "rank 0 left before all ranks had joined; see its output for the cause");
        if (now_ns() >= deadline_ns)
            return FAIL(error, THORRING_TIMEOUT,
                        "after %g s, rank 0 still waits for other ranks; its output names them",
                        to_seconds(rendezvous->settings->join_timeout_ns));
        struct pollfd fd = {.fd = mailbox->fd, .events = mailbox_events(mailbox)};
        TRY(listener_wait(&rendezvous->listener, (struct waiting){.fds = &fd, .fd_count = 1},
                          deadline_ns, error));
    }
}

static thorring_status read_answer(struct rendezvous *rendezvous, const struct mailbox *mailbox,
                                   struct error *error)
{
    unsigned world = rendezvous->settings->world;
    struct wire_error refusal;
    if (mailbox->header.type == MESSAGE_REFUSAL && mailbox->header.bytes == sizeof refusal) {
        memcpy(&refusal, mailbox->body, sizeof refusal);
        wire_error_sanitize(&refusal, THORRING_MAX_RANKS);
        TRY(error_from_wire(error, &refusal));
    }
    if (mailbox->header.type != MESSAGE_ROSTER || mailbox->header.bytes != roster_bytes(world))
        return FAIL(error, THORRING_PROTOCOL_ERROR,
                    "rank 0 sent a malformed roster" SAME_BUILD_ADVICE);
    memcpy(rendezvous->roster, mailbox->body, roster_bytes(world));
    for (unsigned rank = 0; rank < world; rank++)
        member_sanitize(&rendezvous->roster->members[rank]);
    return THORRING_OK;
}

thorring_status rendezvous_join(struct rendezvous *rendezvous, struct error *error)
{
    const struct settings *settings = rendezvous->settings;
    struct handshake calls[DIALER_ADDRESSES] = {0};
    struct dialer dialer = {.settings = settings,
                            .claim = {.purpose = PURPOSE_JOIN, .from = (uint16_t)settings->rank},
                            .port = rendezvous->port,
                            .calls = calls};
    thorring_status status = reach_host(rendezvous, &dialer, error);
    dialer_drop(&dialer);
    if (status != THORRING_OK)
        return FAIL(error, status, "rank %u (%s): %s", settings->rank, settings->host,
                    error->message);

    struct mailbox mailbox;
    status = mailbox_open(&mailbox, rendezvous->fds[0], roster_bytes(settings->world),
                          2 * sizeof rendezvous->self, error);
    if (status == THORRING_OK)
        status = await_answer(rendezvous, &mailbox, error);
    if (status == THORRING_OK)
        status = read_answer(rendezvous, &mailbox, error);
    rendezvous->fds[0] = mailbox_release(&mailbox);
    return status;
}
