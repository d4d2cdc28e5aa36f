/* A report's "failure": the verdict on a failed job, with each rank's own account of it. */
#pragma once

#include "app/records/result.h"

/* What the verdict names. */
struct diagnosis {
    thorring_failure kind;
    LIST(unsigned) culprits;
    struct maybe_link link;
};

/* How far a rank had come, as far as the other ranks knew. */
struct rank_progress {
    unsigned rank;
    struct maybe_int exchanges_done;
    struct maybe_int waiting_for;
    char saw[128]; /* an error that the rank met itself, or "" */
};

/* What one rank concluded, and how long that took. */
struct account {
    unsigned rank;
    struct diagnosis diagnosis;
    struct maybe_real detect_s; /* from an injected fault to the verdict */
    double abort_s;
    bool abort_hung;
    bool abort_forced;
    struct maybe_real verdict_s; /* on the ranks' shared clock */
    bool has_timeline;           /* an empty timeline means that the rank never entered the step */
    time_list timeline;
};

struct failure {
    struct diagnosis diagnosis;
    struct maybe_int culprit; /* the first of the culprits */
    uint64_t step;            /* 0 outside the timed steps */
    thorring_engine engine;
    bool agreed;
    char message[1024];
    LIST(struct rank_progress) ranks; /* empty if the ranks never connected */
    LIST(struct account) accounts;
    thorring_device device;
    double teardown_s; /* from an injected kill to the end of the victim's process */
    double recovery_s; /* from the verdict to the next training step, after a shrink */
};

extern const struct field FAILURE_FIELDS[];

/* Returns a failure on the heap, with no accounts yet. */
struct failure *failure_from_verdict(const thorring_verdict *verdict, thorring_engine engine,
                                     uint64_t step);
/* Adds an account which says that `rank` reached this verdict. */
struct account *failure_add_account(struct failure *failure, const thorring_verdict *verdict,
                                    unsigned rank);

/* These four accept a NULL failure. */
bool failure_followed_connecting(const struct failure *failure);
bool failure_is(const struct failure *failure, thorring_failure kind);
bool failure_blames(const struct failure *failure, unsigned rank);
const struct account *failure_account_of(const struct failure *failure, unsigned rank);
