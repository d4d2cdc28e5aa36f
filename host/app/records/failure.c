#include "app/records/failure.h"

static bool has_timeline(const void *account)
{
    return ((const struct account *)account)->has_timeline;
}

static const struct field DIAGNOSIS_FIELDS[] = {
    {FIELD(struct diagnosis, kind), .names = thorring_failure_name, .required = true},
    {FIELD_LIST(struct diagnosis, culprits)},
    {FIELD(struct diagnosis, link)},
    {0}};

static const struct field PROGRESS_FIELDS[] = {{FIELD(struct rank_progress, rank)},
                                               {FIELD(struct rank_progress, exchanges_done)},
                                               {FIELD(struct rank_progress, waiting_for)},
                                               {FIELD(struct rank_progress, saw), .empty = AS_NULL},
                                               {0}};

static const struct field ACCOUNT_FIELDS[] = {
    {FIELD(struct account, rank), .required = true},
    {FIELD_INLINE(struct account, diagnosis), .fields = DIAGNOSIS_FIELDS},
    {FIELD(struct account, detect_s)},
    {FIELD(struct account, abort_s)},
    {FIELD(struct account, abort_hung)},
    {FIELD(struct account, abort_forced)},
    {FIELD(struct account, verdict_s), .empty = OMITTED},
    {FIELD_PRESENCE(struct account, has_timeline, "timeline")},
    {FIELD_LIST(struct account, timeline), .only_if = has_timeline},
    {0}};

const struct field FAILURE_FIELDS[] = {
    {FIELD_INLINE(struct failure, diagnosis), .fields = DIAGNOSIS_FIELDS},
    {FIELD(struct failure, culprit)},
    {FIELD(struct failure, step), .empty = AS_NULL},
    {FIELD(struct failure, engine), .names = thorring_engine_name, .required = true},
    {FIELD(struct failure, agreed)},
    {FIELD(struct failure, message)},
    {FIELD_LIST(struct failure, ranks), .fields = PROGRESS_FIELDS},
    {FIELD_LIST(struct failure, accounts), .fields = ACCOUNT_FIELDS},
    {FIELD(struct failure, device), .names = thorring_device_name, .empty = OMITTED},
    {FIELD(struct failure, teardown_s), .empty = OMITTED},
    {FIELD(struct failure, recovery_s), .empty = OMITTED},
    {0}};

static struct maybe_int unless_negative(int value)
{
    return (struct maybe_int){value >= 0, value};
}

static struct diagnosis diagnosis_of(const thorring_verdict *verdict)
{
    struct diagnosis diagnosis = {verdict->kind ? verdict->kind : THORRING_FAILURE_UNKNOWN};
    for (int i = 0; i < verdict->culprit_count; i++)
        *LIST_ADD(diagnosis.culprits) = verdict->culprits[i];
    if (verdict->link_from >= 0)
        diagnosis.link = (struct maybe_link){true, verdict->link_from, verdict->link_to};
    return diagnosis;
}

struct failure *failure_from_verdict(const thorring_verdict *verdict, thorring_engine engine,
                                     uint64_t step)
{
    struct failure *failure = allocate_zeroed(sizeof *failure);
    failure->diagnosis = diagnosis_of(verdict);
    failure->culprit = unless_negative(verdict->culprit_count ? verdict->culprits[0] : -1);
    failure->step = step;
    failure->engine = engine;
    failure->agreed = verdict->agreed;
    COPY_TEXT(failure->message, verdict->message);
    for (int rank = 0; rank < verdict->world; rank++) {
        const thorring_rank_state *state = &verdict->ranks[rank];
        struct rank_progress *progress = LIST_ADD(failure->ranks);
        progress->rank = rank;
        progress->exchanges_done =
            unless_negative(engine_is_nccl(engine) ? -1 : state->exchanges_done);
        progress->waiting_for = unless_negative(state->waiting_for);
        if (state->saw)
            COPY_TEXT(progress->saw, thorring_status_string(state->saw));
    }
    return failure;
}

struct account *failure_add_account(struct failure *failure, const thorring_verdict *verdict,
                                    unsigned rank)
{
    struct account *account = LIST_ADD(failure->accounts);
    account->rank = rank;
    account->diagnosis = diagnosis_of(verdict);
    account->abort_s = to_seconds(verdict->abort_ns);
    account->abort_forced = verdict->abort_forced;
    return account;
}

bool failure_followed_connecting(const struct failure *failure)
{
    return failure && failure->ranks.count > 0;
}

bool failure_is(const struct failure *failure, thorring_failure kind)
{
    return failure && failure->diagnosis.kind == kind;
}

bool failure_blames(const struct failure *failure, unsigned rank)
{
    for (size_t i = 0; failure && i < failure->diagnosis.culprits.count; i++)
        if (failure->diagnosis.culprits.items[i] == rank)
            return true;
    return false;
}

const struct account *failure_account_of(const struct failure *failure, unsigned rank)
{
    for (size_t i = 0; failure && i < failure->accounts.count; i++)
        if (failure->accounts.items[i].rank == rank)
            return &failure->accounts.items[i];
    return NULL;
}
