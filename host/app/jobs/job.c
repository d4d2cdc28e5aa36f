#include "app/jobs/job.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* For job_share_instant(). A barrier costs more in a large world. */
enum { BARRIERS = 16, LARGE_WORLD = 16, BARRIERS_IN_LARGE_WORLD = 3 };

struct text {
    char lines[JOB_TEXT_BYTES];
};

thorring_status job_gather(struct job *job, const void *mine, void *all, uint64_t bytes,
                           struct error *error)
{
    return library_call(thorring_control_all_gather(mine, all, bytes, job->comm), error);
}

thorring_status job_begin(struct job *job, thorring_comm *comm, struct error *error)
{
    const thorring_info *info = thorring_comm_info(comm);
    char host[sizeof job->hosts[0]] = "";
    COPY_TEXT(host, info->host);
    job->comm = comm;
    job->rank = (unsigned)info->rank;
    job->world = (unsigned)info->world;
    TRY(job_gather(job, host, job->hosts, sizeof host, error));
    for (unsigned rank = 0; rank < job->world; rank++)
        job->hosts[rank][sizeof host - 1] = '\0';
    return THORRING_OK;
}

/* The caller frees `*texts`. */
static thorring_status gather_texts(struct job *job, const char *text, struct text **texts,
                                    struct error *error)
{
    struct text mine = {""};
    COPY_TEXT(mine.lines, text);
    struct text *all = allocate_zeroed(job->world * sizeof mine);
    const thorring_status status = job_gather(job, &mine, all, sizeof mine, error);
    if (status != THORRING_OK) {
        free(all);
        return status;
    }
    for (unsigned rank = 0; rank < job->world; rank++)
        all[rank].lines[JOB_TEXT_BYTES - 1] = '\0';
    *texts = all;
    return THORRING_OK;
}

thorring_status job_share_status(struct job *job, thorring_status mine, struct error *error)
{
    struct error own = mine == THORRING_OK ? (struct error){THORRING_OK, ""} : *error;
    thorring_status statuses[THORRING_MAX_RANKS];
    TRY(job_gather(job, &mine, statuses, sizeof mine, error));
    unsigned first = 0;
    while (first < job->world && statuses[first] == THORRING_OK)
        first++;
    if (first == job->world)
        return THORRING_OK;
    struct text *messages;
    TRY(gather_texts(job, own.message, &messages, error));
    error_format(error, statuses[first], "rank %u (%s): %s", first, job->hosts[first],
                 messages[first].lines);
    blame(error, THORRING_FAILURE_ABORTED, (int)first);
    free(messages);
    job->error_is_shared = true;
    return statuses[first];
}

unsigned most_common(const void *items, size_t bytes, unsigned world)
{
    const char *item = items;
    unsigned best = 0;
    for (unsigned rank = 0, most = 0; rank < world && most <= world / 2; rank++) {
        unsigned alike = 0;
        for (unsigned other = 0; other < world; other++)
            alike += memcmp(item + rank * bytes, item + other * bytes, bytes) == 0;
        best = alike > most ? rank : best;
        most = (unsigned)max_u64(most, alike);
    }
    return best;
}

thorring_status job_compare(struct job *job, const char *subject, const char *text,
                            struct error *error)
{
    struct text *texts;
    TRY(gather_texts(job, text, &texts, error));
    unsigned usual = most_common(texts, sizeof *texts, job->world);
    unsigned odd = 0;
    while (odd < job->world && strcmp(texts[odd].lines, texts[usual].lines) == 0)
        odd++;
    if (odd < job->world) {
        error_format(error, THORRING_MISMATCH,
                     "%s: rank %u (%s) has %.400s, but rank %u (%s) has %.400s", subject, odd,
                     job->hosts[odd], texts[odd].lines, usual, job->hosts[usual],
                     texts[usual].lines);
        unsigned alike = 0;
        for (unsigned rank = 0; rank < job->world; rank++)
            alike += strcmp(texts[rank].lines, texts[usual].lines) == 0;
        blame(error, THORRING_FAILURE_MISMATCH, 2 * alike > job->world ? (int)odd : -1);
        job->error_is_shared = true;
    }
    free(texts);
    return odd < job->world ? THORRING_MISMATCH : THORRING_OK;
}

static bool has_line(const char *text, const char *line, size_t length)
{
    for (const char *at = text; *at; at += strcspn(at, "\n"), at += *at == '\n')
        if (strcspn(at, "\n") == length && memcmp(at, line, length) == 0)
            return true;
    return false;
}

static void announce_line(const struct job *job, const char *prefix, const struct text *texts,
                          unsigned sender, const char *line)
{
    size_t length = strcspn(line, "\n");
    char ranks[256] = "";
    unsigned count = 0;
    for (unsigned rank = 0; rank < job->world; rank++) {
        if (!has_line(texts[rank].lines, line, length))
            continue;
        if (rank < sender)
            return;
        text_append(ranks, sizeof ranks, "%s%u", count++ ? "," : "", rank);
    }
    if (count == job->world)
        job_say(job, "%s: %.*s", prefix, (int)length, line);
    else if (count > 1)
        job_say(job, "%s, ranks %s: %.*s", prefix, ranks, (int)length, line);
    else
        job_say(job, "%s, rank %u (%s): %.*s", prefix, sender, job->hosts[sender], (int)length,
                line);
}

thorring_status job_announce(struct job *job, const char *prefix, const char *text,
                             struct error *error)
{
    struct text *texts;
    TRY(gather_texts(job, text, &texts, error));
    for (unsigned rank = 0; rank < job->world; rank++)
        for (const char *at = texts[rank].lines; *at; at += strcspn(at, "\n"), at += *at == '\n')
            announce_line(job, prefix, texts, rank, at);
    free(texts);
    return THORRING_OK;
}

/* The moment at which the last rank enters a barrier lies within that barrier on every rank. So the
 * barrier whose longest wait was shortest gives the best estimate. */
thorring_status job_share_instant(struct job *job, uint64_t *instant_ns, struct error *error)
{
    uint64_t best_ns = UINT64_MAX;
    for (unsigned round = 0;
         round < (job->world > LARGE_WORLD ? BARRIERS_IN_LARGE_WORLD : BARRIERS); round++) {
        uint64_t start_ns = now_ns();
        TRY(library_call(thorring_barrier(job->comm), error));
        uint64_t length_ns = now_ns() - start_ns;
        uint64_t all_ns[THORRING_MAX_RANKS];
        TRY(job_gather(job, &length_ns, all_ns, sizeof length_ns, error));
        uint64_t longest_ns = 0;
        for (unsigned rank = 0; rank < job->world; rank++)
            longest_ns = max_u64(longest_ns, all_ns[rank]);
        if (longest_ns < best_ns)
            *instant_ns = start_ns + length_ns / 2;
        best_ns = min_u64(best_ns, longest_ns);
    }
    return THORRING_OK;
}

void job_say(const struct job *job, const char *format, ...)
{
    char line[JOB_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (job->log.say)
        job->log.say(line);
}
