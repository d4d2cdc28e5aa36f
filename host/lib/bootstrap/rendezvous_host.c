/* Rank 0's side of the rendezvous. */
#include "lib/bootstrap/rendezvous.h"
#include "lib/common/log.h"
#include "lib/transport/mailbox.h"
#include "lib/transport/wire_error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* After a refusal rank 0 stays this long, to tell ranks that are still starting. Survivors that
 * regroup need no telling, since they try again by themselves. */
#define LINGER_NS (2 * SECOND)

enum { MAX_GUESTS = 2 * THORRING_MAX_RANKS };

struct guest {
    struct mailbox mailbox;
    bool present;
    bool answered;
    int rank; /* -1 until it has said */
};

struct reception {
    struct rendezvous *rendezvous;
    struct guest guests[MAX_GUESTS];
    unsigned guest_count;
    bool joined[THORRING_MAX_RANKS];
    unsigned expected; /* the largest world that anyone has claimed */
    unsigned heard;
    struct wire_error refusal; /* why the job cannot start, once that is known */
};

static void refuse(struct reception *reception, struct error *reason)
{
    if (reception->refusal.status)
        return;
    if (reason->status == THORRING_MISMATCH && !reason->kind)
        blame(reason, THORRING_FAILURE_MISMATCH, NO_RANK);
    reception->refusal = error_to_wire(reason);
    struct rendezvous *rendezvous = reception->rendezvous;
    const uint64_t linger_ns = settings_regroup(rendezvous->settings) ? 0 : LINGER_NS;
    rendezvous->deadline_ns = min_u64(rendezvous->deadline_ns, now_ns() + linger_ns);
}

static thorring_status enrol(struct reception *reception, struct guest *guest, struct error *error)
{
    struct member *members = reception->rendezvous->roster->members;
    struct join_request request;
    if (guest->rank >= 0 || guest->mailbox.header.type != MESSAGE_JOIN ||
        guest->mailbox.header.bytes != sizeof request)
        return FAIL(error, THORRING_PROTOCOL_ERROR, "%s sent a malformed request to join",
                    address_text(socket_peer_address(guest->mailbox.fd)).text);
    memcpy(&request, guest->mailbox.body, sizeof request);
    struct member *member = &request.member;
    member_sanitize(member);
    wire_error_sanitize(&request.problem, THORRING_MAX_RANKS);
    member->seen_at = socket_peer_address(guest->mailbox.fd);
    guest->rank = (int)(member->rank % THORRING_MAX_RANKS);
    reception->heard++;
    reception->expected = (unsigned)max_u64(reception->expected, member->world);

    if (request.problem.status)
        return error_from_wire(error, &request.problem);
    TRY(member_check(member, &members[0], error));
    if (reception->joined[member->rank])
        return FAIL(error, THORRING_MISMATCH,
                    "duplicate rank: two processes claim rank %u, on %s and on %s", member->rank,
                    members[member->rank].host, member->host);
    reception->joined[member->rank] = true;
    members[member->rank] = *member;
    LOG(INFO, reception->rendezvous->settings, "rank %u (%s) has joined from %s", member->rank,
        member->host, address_text(member->seen_at).text);
    return THORRING_OK;
}

static void attend(struct reception *reception, struct guest *guest)
{
    struct error reason;
    mailbox_flush(&guest->mailbox);
    /* Once it has the roster, what a rank sends is for the control thread. */
    if (guest->answered)
        return;
    int result = mailbox_receive(&guest->mailbox);
    if (result > 0 && enrol(reception, guest, &reason) != THORRING_OK)
        refuse(reception, &reason);
    if (result >= 0)
        return;
    if (guest->rank >= 0) {
        error_format(&reason, THORRING_PEER_LOST, "rank %d left before all ranks had joined",
                     guest->rank);
        blame(&reason, THORRING_FAILURE_DIED, guest->rank);
        refuse(reception, &reason);
    }
    mailbox_close(&guest->mailbox);
    guest->present = false;
}

static thorring_status serve(struct reception *reception, struct error *error)
{
    struct rendezvous *rendezvous = reception->rendezvous;
    struct pollfd fds[MAX_GUESTS];
    for (unsigned i = 0; i < reception->guest_count; i++) {
        const struct guest *guest = &reception->guests[i];
        bool busy = guest->present && !(guest->answered && mailbox_flushed(&guest->mailbox));
        fds[i] = (struct pollfd){.fd = busy ? guest->mailbox.fd : -1,
                                 .events = guest->answered ? POLLOUT : POLLIN};
    }
    TRY(listener_wait(&rendezvous->listener,
                      (struct waiting){.fds = fds, .fd_count = reception->guest_count},
                      rendezvous->deadline_ns, error));
    for (unsigned i = 0; i < reception->guest_count; i++)
        if (fds[i].revents)
            attend(reception, &reception->guests[i]);

    struct admission admission;
    size_t outbox_bytes = roster_bytes(rendezvous->settings->world) + 2 * sizeof(struct wire_error);
    while (reception->guest_count < MAX_GUESTS &&
           listener_take(&rendezvous->listener, PURPOSE_JOIN, 0, &admission)) {
        struct guest *guest = &reception->guests[reception->guest_count];
        TRY(mailbox_open(&guest->mailbox, admission.fd, sizeof(struct join_request), outbox_bytes,
                         error));
        guest->present = true;
        guest->rank = -1;
        reception->guest_count++;
    }
    return THORRING_OK;
}

/* Answers every rank that has spoken, and says whether all the answers have left. */
static bool answer(struct reception *reception, uint32_t type, struct iovec body)
{
    bool flushed = true;
    for (unsigned i = 0; i < reception->guest_count; i++) {
        struct guest *guest = &reception->guests[i];
        if (!guest->present || guest->rank < 0)
            continue;
        if (!guest->answered)
            guest->answered = mailbox_post(&guest->mailbox, type, &body, 1);
        flushed &= mailbox_flushed(&guest->mailbox);
    }
    return flushed;
}

static void name_the_missing(const struct reception *reception, struct error *error)
{
    const struct settings *settings = reception->rendezvous->settings;
    const struct listener *listener = &reception->rendezvous->listener;
    error_format(error, THORRING_TIMEOUT, "after %g s, %u of %u ranks have joined; missing:",
                 to_seconds(settings->join_timeout_ns), reception->heard, settings->world);
    for (unsigned rank = 0, named = 0; rank < settings->world && named <= 32; rank++)
        if (!reception->joined[rank])
            text_append(error->message, sizeof error->message,
                        named++ == 32 ? " and more" : " rank %u", rank);
    for (unsigned rank = settings->world; rank-- > 0;)
        if (!reception->joined[rank])
            blame(error, THORRING_FAILURE_ABSENT, (int)rank);
    if (listener->denied_rank >= 0)
        text_append(error->message, sizeof error->message,
                    "; a caller from %s that claimed rank %d had a wrong secret",
                    address_text(listener->denied_address).text, listener->denied_rank);
    if (listener->hung_up_address)
        text_append(error->message, sizeof error->message,
                    "; a caller from %s hung up when rank 0 announced protocol version %d, so "
                    "check that every host has the same version of thorring",
                    address_text(listener->hung_up_address).text, PROTOCOL_VERSION);
}

static thorring_status gather(struct reception *reception, struct error *error)
{
    struct rendezvous *rendezvous = reception->rendezvous;
    struct error reason;
    struct iovec refusal = {&reception->refusal, sizeof reception->refusal};
    while (reception->heard < reception->expected && now_ns() < rendezvous->deadline_ns) {
        TRY(serve(reception, error));
        if (reception->refusal.status)
            answer(reception, MESSAGE_REFUSAL, refusal);
    }
    if (reception->heard < reception->expected) {
        name_the_missing(reception, &reason);
        refuse(reception, &reason);
    }
    if (!reception->refusal.status && roster_check(rendezvous->roster, &reason) != THORRING_OK)
        refuse(reception, &reason);
    if (!reception->refusal.status)
        return THORRING_OK;
    answer(reception, MESSAGE_REFUSAL, refusal);
    return error_from_wire(error, &reception->refusal);
}

static thorring_status hand_out_roster(struct reception *reception, struct error *error)
{
    struct rendezvous *rendezvous = reception->rendezvous;
    struct iovec roster = {rendezvous->roster, roster_bytes(rendezvous->settings->world)};
    rendezvous->deadline_ns = now_ns() + rendezvous->settings->join_timeout_ns;
    while (!answer(reception, MESSAGE_ROSTER, roster)) {
        if (now_ns() >= rendezvous->deadline_ns)
            return FAIL(error, THORRING_TIMEOUT, "a rank joined but did not read the roster");
        TRY(serve(reception, error));
    }
    for (unsigned i = 0; i < reception->guest_count; i++) {
        struct guest *guest = &reception->guests[i];
        if (guest->present && guest->rank >= 0 && rendezvous->fds[guest->rank] < 0)
            rendezvous->fds[guest->rank] = mailbox_release(&guest->mailbox);
    }
    return THORRING_OK;
}

static void announce(const struct rendezvous *rendezvous)
{
    const struct interfaces *interfaces = &rendezvous->self.member.interfaces;
    char text[1024] = "";
    for (unsigned i = 0; i < interfaces->count && !rendezvous->on_loopback; i++)
        if (!address_is_loopback(interfaces->list[i].address))
            text_append(text, sizeof text, "%s%s", *text ? "," : "",
                        address_text(interfaces->list[i].address).text);
    text_append(text, sizeof text, "%s:%u", *text ? "" : "127.0.0.1", rendezvous->port);
    rendezvous->settings->on_listening(text, rendezvous->settings->context);
}

thorring_status rendezvous_host(struct rendezvous *rendezvous, struct error *error)
{
    if (!listener_listen(&rendezvous->listener,
                         rendezvous->on_loopback ? LOOPBACK_ADDRESS : INADDR_ANY, &rendezvous->port,
                         "", false)) {
        bool taken = errno == EADDRINUSE;
        return FAIL(error, taken ? THORRING_MISMATCH : THORRING_SYSTEM_ERROR,
                    "rank 0 cannot listen on port %u: %m%s", rendezvous->port,
                    taken ? "; is there a duplicate rank 0, or another job?" : "");
    }
    LOG(INFO, rendezvous->settings, "waiting for the other ranks on port %u", rendezvous->port);
    if (rendezvous->settings->on_listening)
        announce(rendezvous);
    struct reception *reception = calloc(1, sizeof *reception);
    if (!reception)
        return FAIL_MEMORY(error);
    reception->rendezvous = rendezvous;
    reception->expected = rendezvous->settings->world;
    reception->heard = reception->joined[0] = true;
    reception->refusal = rendezvous->self.problem;
    rendezvous->roster->members[0] = rendezvous->self.member;

    thorring_status status = gather(reception, error);
    /* The port is closed before any rank can go on, so that it is free for the next communicator.
     */
    listener_unlisten(&rendezvous->listener);
    if (status == THORRING_OK)
        status = hand_out_roster(reception, error);
    for (unsigned i = 0; i < reception->guest_count; i++)
        mailbox_close(&reception->guests[i].mailbox);
    free(reception);
    return status;
}
