/* A whole job in one thread: the real pipeline and the real monitor on every rank, over simulated
 * wires, a simulated control network and a simulated clock. */
#pragma once

#include "lib/health/monitor.h"
#include "node.h"

#define TIMEOUT_NS SECOND
#define ARRIVAL_TIMEOUT_NS (3 * SECOND)

enum fault {
    NO_FAULT,
    /* These must not lead to a verdict. */
    PAUSE, /* the process freezes for half a timeout */
    LATE,  /* it enters a call just before the arrival timeout */
    /* These need a verdict, if the job still depends on the rank. */
    ABORT,            /* it calls thorring_comm_abort() */
    KILL,             /* it dies, and its connections close */
    STOP,             /* it freezes, as with SIGSTOP */
    HANG,             /* its calling thread stops, but its control thread runs on */
    SKIP,             /* it never enters the call */
    DISAGREE,         /* it makes the call with another count */
    CUT,              /* the data connections to its right neighbour drop everything */
    CUT_WITH_CONTROL, /* the control connection to that neighbour does so too */
    ISOLATE,          /* all of its connections drop everything */
    FAULT_KINDS
};

struct message;

/* One rank's process: its pipeline, its monitor, and the fault that is planned for it. */
struct process {
    struct node node;
    struct world *world;
    struct settings settings;
    struct monitor monitor;
    struct watch watch;
    uint64_t pulse;
    struct message *inbox;
    struct message **inbox_end;
    uint64_t next_message_ns;

    enum fault fault;
    unsigned fault_call;
    uint64_t turns_to_fault;
    uint64_t injected_ns; /* 0 until the fault is injected */
    uint64_t lasts_ns;
    bool recovered;

    bool ended;
    thorring_verdict verdict;
};

struct world {
    struct scenario scenario;
    uint64_t now_ns;
    uint64_t max_delay_ns;
    struct roster *roster;
    struct process *processes;
};

static inline bool has_fault(const struct process *process, enum fault fault)
{
    return process->fault == fault && process->injected_ns && !process->recovered;
}

/* Sends on the control network. A NULL heartbeat closes the connection. */
void network_send(void *process, unsigned rank, const struct heartbeat *heartbeat, size_t bytes,
                  bool urgent);
/* Delivers the messages that are due. Returns false if the monitor refused a heartbeat. */
bool network_deliver(struct process *process);
void network_discard(struct process *process);
bool network_is_cut(const struct world *world, unsigned from, unsigned to);

/* Checks that every verdict is true, is shared by the ranks, and came on time. */
thorring_status check_verdicts(const struct world *world, struct error *error);
