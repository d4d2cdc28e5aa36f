/* Rank c checks chunk c of every group against all ranks' inputs. Equal hashes extend that to the
 * other ranks' copies; where hashes differ, the copies are compared with rank c's. */
#include "app/jobs/check.h"

#include "app/io/progress.h"
#include "app/tensors/generate.h"
#include "app/tensors/safetensors.h"
#include "base/error.h"
#include "base/job.h"
#include "program/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

/* In bytes of the gradient's memory. */
struct span {
    uint64_t offset;
    uint64_t bytes;
};

struct inspection {
    struct job *job;
    struct gradient *gradient;
    const struct group *group;
    const thorring_engine *engines;
    struct standard standard;
    uint64_t piece_bytes;
    char *outgoing; /* a piece for each rank */
    char *incoming;
    uint64_t wrong;     /* in this rank's chunks */
    uint64_t differing; /* in other ranks' copies of them */
};

/* The part of a chunk that starts `skipped` bytes in, as docs/architecture.md defines chunks. */
static struct span piece_of(const struct inspection *inspection, unsigned chunk, uint64_t skipped,
                            uint64_t most_bytes)
{
    const struct group *group = inspection->group;
    uint64_t size = thorring_dtype_bytes(group->dtype);
    uint64_t even = group->count / inspection->job->world;
    uint64_t spare = group->count % inspection->job->world;
    uint64_t bytes = (even + (chunk < spare)) * size;
    skipped = min_u64(skipped, bytes);
    return (struct span){group->offset + (even * chunk + min_u64(chunk, spare)) * size + skipped,
                         min_u64(bytes - skipped, most_bytes)};
}

static thorring_status check_generated(struct inspection *inspection, struct error *error)
{
    const struct gradient *gradient = inspection->gradient;
    const uint64_t size = thorring_dtype_bytes(inspection->group->dtype);
    const uint64_t most_bytes = gradient->on_gpu ? 1024 * MIB : WINDOW_BYTES;
    for (uint64_t done = 0;; done += most_bytes) {
        struct span piece = piece_of(inspection, inspection->job->rank, done, most_bytes);
        if (piece.bytes == 0)
            return THORRING_OK;
        if (gradient->on_gpu)
            TRY(workload_check(gradient->memory, piece.offset / size, piece.bytes / size,
                               &inspection->standard, &inspection->wrong, error));
        else
            inspection->wrong += runs_count_wrong(
                gradient->memory + piece.offset, piece.bytes / size,
                (struct inputs){.first = piece.offset / size}, &inspection->standard);
        progress_add(piece.bytes * inspection->job->world);
    }
}

static thorring_status pack_pieces(struct inspection *inspection, bool of_results, uint64_t skipped,
                                   uint64_t stride, struct error *error)
{
    for (unsigned rank = 0; rank < inspection->job->world; rank++) {
        struct span piece = piece_of(inspection, rank, skipped, stride);
        char *place = inspection->outgoing + rank * stride;
        const char *result;
        if (of_results) {
            TRY(gradient_view(inspection->gradient, piece.offset, piece.bytes, &result, error));
            memcpy(place, result, piece.bytes);
        } else {
            TRY(gradient_read_input(inspection->gradient, piece.offset, piece.bytes, place, error));
        }
    }
    return THORRING_OK;
}

/* Sends each rank our input, or our result, for its chunk, and judges what arrives for ours. */
static thorring_status check_streamed(struct inspection *inspection, bool of_results,
                                      struct error *error)
{
    struct job *job = inspection->job;
    const uint64_t size = thorring_dtype_bytes(inspection->group->dtype);
    for (uint64_t done = 0;; done += inspection->piece_bytes) {
        uint64_t stride = piece_of(inspection, 0, done, inspection->piece_bytes).bytes;
        if (stride == 0)
            return THORRING_OK;
        TRY(pack_pieces(inspection, of_results, done, stride, error));
        TRY(called(thorring_control_all_to_all(inspection->outgoing, inspection->incoming, stride,
                                               job->comm),
                   error));
        struct span piece = piece_of(inspection, job->rank, done, stride);
        const char *ours;
        TRY(gradient_view(inspection->gradient, piece.offset, piece.bytes, &ours, error));
        if (!of_results)
            inspection->wrong += runs_count_wrong(ours, piece.bytes / size,
                                                  (struct inputs){inspection->incoming, stride, 0},
                                                  &inspection->standard);
        for (unsigned rank = 0; of_results && rank < job->world; rank++)
            for (uint64_t at = 0; at < piece.bytes; at += size)
                inspection->differing +=
                    memcmp(ours + at, inspection->incoming + rank * stride + at, size) != 0;
        progress_add(stride * job->world);
    }
}

static thorring_status inspect(struct inspection *inspection, bool hashes_differ,
                               struct error *error)
{
    const struct gradient *gradient = inspection->gradient;
    progress_phase("checking", gradient->bytes * (1 + hashes_differ));
    for (unsigned i = 0; i < gradient->group_count; i++) {
        inspection->group = &gradient->groups[i];
        const thorring_engine engine = inspection->engines[i];
        struct standard *standard = &inspection->standard;
        standard->dtype = inspection->group->dtype;
        standard->exact = !engine_is_nccl(engine);
        standard->rounds_once = standard->exact && engine != THORRING_ENGINE_RING;
        standard->first_rank = standard->rounds_once ? 0 : inspection->job->rank;
        TRY(gradient->source == SOURCE_GENERATED ? check_generated(inspection, error)
                                                 : check_streamed(inspection, false, error));
        if (hashes_differ)
            TRY(check_streamed(inspection, true, error));
    }
    return THORRING_OK;
}

static thorring_status results(const struct inspection *inspection, const uint64_t *hashes,
                               uint64_t *wrong, struct error *error)
{
    struct job *job = inspection->job;
    uint64_t mine[2] = {inspection->wrong, inspection->differing};
    uint64_t all[THORRING_MAX_RANKS][2];
    TRY(job_gather(job, mine, all, sizeof mine, error));
    unsigned usual = commonest(hashes, sizeof *hashes, job->world);
    for (unsigned rank = 0; rank < job->world; rank++) {
        /* Where the checker's own copy is wrong, the right ones differ from it too. */
        *wrong += all[rank][0] ? all[rank][0] : all[rank][1];
        if (all[rank][0] > 0)
            job_say(job, "wrong result: %" PRIu64 " of the elements that rank %u (%s) checked",
                    all[rank][0], rank, job->hosts[rank]);
        if (hashes[rank] != hashes[usual])
            job_say(job, "wrong result: rank %u (%s) ends with other bits than rank %u", rank,
                    job->hosts[rank], usual);
    }
    return THORRING_OK;
}

thorring_status check_result(struct checker *checker, struct job *job, struct gradient *gradient,
                             uint64_t *wrong, struct error *error)
{
    uint64_t hashes[THORRING_MAX_RANKS];
    TRY(gradient_hash(gradient, &checker->hash, error));
    TRY(job_gather(job, &checker->hash, hashes, sizeof *hashes, error));
    bool hashes_differ = false;
    for (unsigned rank = 1; rank < job->world; rank++)
        hashes_differ |= hashes[rank] != hashes[0];
    *wrong = 0;
    if (!hashes_differ && checker->has_proven && checker->hash == checker->proven_hash)
        return THORRING_OK;

    char *pieces = calloc(2, WINDOW_BYTES);
    if (!pieces)
        return FAIL_MEMORY(error);
    struct inspection inspection = {.job = job,
                                    .gradient = gradient,
                                    .standard = {.op = checker->op, job->world},
                                    .engines = checker->engines,
                                    .piece_bytes = WINDOW_BYTES / job->world / 64 * 64,
                                    .outgoing = pieces,
                                    .incoming = pieces + WINDOW_BYTES};
    thorring_status status = inspect(&inspection, hashes_differ, error);
    free(pieces);
    TRY(status);
    TRY(results(&inspection, hashes, wrong, error));
    *wrong = max_u64(*wrong, hashes_differ);
    checker->has_proven = *wrong == 0;
    checker->proven_hash = checker->hash;
    return THORRING_OK;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct tensor *)left)->name, ((const struct tensor *)right)->name);
}

/* Fills in digests[i], which covers the first i + 1 tensors. */
static void digest_tensors(const struct tensor *tensors, size_t count, uint64_t *digests)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++) {
        digest = XXH3_64bits_withSeed(tensors[i].name, strlen(tensors[i].name),
                                      digest + tensors[i].dtype);
        for (size_t axis = 0; axis < json_array_size(tensors[i].shape); axis++) {
            json_int_t extent = json_integer_value(json_array_get(tensors[i].shape, axis));
            digest = XXH3_64bits_withSeed(&extent, sizeof extent, digest);
        }
        digests[i] = digest;
    }
}

/* Finds the first tensor on which ranks differ by bisection, and has them describe it. */
static thorring_status compare_tensors(struct job *job, const struct tensor *tensors, size_t count,
                                       const uint64_t *digests, struct error *error)
{
    uint64_t all[THORRING_MAX_RANKS];
    TRY(job_gather(job, &(uint64_t){count}, all, sizeof *all, error));
    uint64_t low = 0;
    uint64_t high = 0;
    for (unsigned rank = 0; rank < job->world; rank++)
        high = max_u64(high, all[rank]);
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        uint64_t digest = middle < count ? digests[middle] : 0;
        TRY(job_gather(job, &digest, all, sizeof digest, error));
        bool alike = true;
        for (unsigned rank = 0; rank < job->world; rank++)
            alike &= all[rank] == digest;
        low = alike ? middle + 1 : low;
        high = alike ? high : middle;
    }
    char text[JOB_TEXT_BYTES] = "no further tensor";
    if (low < count) {
        char *shape = json_dumps(tensors[low].shape, 0);
        snprintf(text, sizeof text, "tensor '%.1500s' as %s %.400s", tensors[low].name,
                 safetensors_dtype(tensors[low].dtype), shape ? shape : "");
        free(shape);
        /* The digest tells apart what was cut short. */
        if (strlen(text) > 400)
            text_append(text, sizeof text, " %016" PRIx64, digests[low]);
    }
    return job_compare(job, "the ranks' files differ", text, error);
}

thorring_status check_tensors_alike(struct job *job, const struct gradient *gradient,
                                    struct error *error)
{
    size_t count = gradient->tensor_count;
    struct tensor *sorted = calloc(count + 1, sizeof *sorted);
    uint64_t *digests = calloc(count + 1, sizeof *digests);
    thorring_status status = sorted && digests ? THORRING_OK : FAIL_MEMORY(error);
    if (status == THORRING_OK) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = gradient->tensors[i];
        qsort(sorted, count, sizeof *sorted, by_name);
        digest_tensors(sorted, count, digests);
        status = compare_tensors(job, sorted, count, digests, error);
    }
    free(sorted);
    free(digests);
    return status;
}
