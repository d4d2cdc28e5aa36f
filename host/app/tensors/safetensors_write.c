/* Saves a gradient as safetensors, replacing any earlier output atomically.
 *
 * Several files cannot be renamed in one step. So each shard's name includes a hash of the result,
 * which keeps it from overwriting the earlier shards, and the index is replaced last. */
#include "app/io/progress.h"
#include "app/tensors/safetensors.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Visits the tensors in file order. Four-byte types come first, so that every tensor is aligned. */
#define FOR_EACH_TENSOR(tensor, gradient)                                           \
    for (size_t width = 4; width >= 2; width -= 2)                                  \
        for (const struct tensor *(tensor) = (gradient)->tensors;                   \
             (tensor) < (gradient)->tensors + (gradient)->tensor_count; (tensor)++) \
            if (thorring_dtype_bytes((tensor)->dtype) == width)

static size_t shard_of(const struct safetensors_writer *writer, const struct tensor *tensor)
{
    return writer->sharded ? tensor->shard : 0;
}

/* Adds a shard's tensors to its header, and returns the size of their data. */
static uint64_t describe_shard(const struct safetensors_writer *writer,
                               const struct gradient *gradient, size_t shard, json_t *header)
{
    uint64_t end = 0;
    if (shard < gradient->shard_count && gradient->shards[shard].metadata)
        json_object_set(header, METADATA_KEY, gradient->shards[shard].metadata);
    FOR_EACH_TENSOR(tensor, gradient) {
        if (shard_of(writer, tensor) != shard)
            continue;
        json_object_set_new(header, tensor->name,
                            json_pack("{ss sO s[II]}", "dtype", safetensors_dtype(tensor->dtype),
                                      "shape", tensor->shape, "data_offsets", (json_int_t)end,
                                      (json_int_t)end + (json_int_t)tensor->bytes));
        end += tensor->bytes;
    }
    return end;
}

static thorring_status open_shard(struct safetensors_writer *writer,
                                  const struct gradient *gradient, size_t index,
                                  struct error *error)
{
    struct saved_shard *shard = &writer->shards[index];
    json_t *header = json_object();
    uint64_t data_bytes = describe_shard(writer, gradient, index, header);
    uint64_t padded = divide_up(json_dumpb(header, NULL, 0, JSON_COMPACT), 8) * 8;
    shard->header_bytes = sizeof padded + padded;
    shard->header = allocate_zeroed(shard->header_bytes);
    memcpy(shard->header, &padded, sizeof padded);
    memset(shard->header + sizeof padded, ' ', padded);
    json_dumpb(header, shard->header + sizeof padded, padded, JSON_COMPACT);
    json_decref(header);
    if (padded > MAX_HEADER_BYTES)
        return INVALID("the header of %s would be over the limit of 100 MB; save it as shards",
                       writer->path);
    return draft_open(&shard->draft, writer->path, shard->header_bytes + data_bytes, error);
}

thorring_status safetensors_writer_open(struct safetensors_writer *writer,
                                        const struct gradient *gradient, const char *path,
                                        struct error *error)
{
    writer->sharded = safetensors_is_index(path);
    if (writer->sharded)
        TRY(draft_open(&writer->index, path, 0, error));
    if (writer->index.streams)
        return INVALID("the index %s is not a regular file", path);
    COPY_TEXT(writer->path, path);
    size_t count = writer->sharded ? max_u64(gradient->shard_count, 1) : 1;
    writer->shards = allocate_zeroed(count * sizeof *writer->shards);
    while (writer->shard_count < count)
        TRY(open_shard(writer, gradient, writer->shard_count++, error));
    return THORRING_OK;
}

/* Copies the index's file name without its extensions. */
static void stem_of(const struct safetensors_writer *writer, char stem[static NAME_MAX + 1])
{
    snprintf(stem, NAME_MAX + 1, "%.200s", basename(writer->path));
    char *extension = strstr(stem, ".safetensors");
    if (!extension)
        extension = strrchr(stem, '.');
    if (extension)
        *extension = '\0';
}

static thorring_status name_shards(struct safetensors_writer *writer, uint64_t hash,
                                   struct error *error)
{
    char stem[NAME_MAX + 1];
    stem_of(writer, stem);
    hash = XXH3_64bits_withSeed(basename(writer->path), strlen(basename(writer->path)), hash);
    for (size_t i = 0; i < writer->shard_count; i++)
        hash = XXH3_64bits_withSeed(writer->shards[i].header, writer->shards[i].header_bytes, hash);
    for (size_t i = 0; i < writer->shard_count; i++) {
        char name[2 * NAME_MAX];
        snprintf(name, sizeof name, "%s-%016" PRIx64 "-%05zu-of-%05zu.safetensors", stem, hash,
                 i + 1, writer->shard_count);
        TRY(path_beside(writer->path, name, writer->shards[i].draft.path, error));
    }
    return THORRING_OK;
}

static thorring_status write_index(struct safetensors_writer *writer,
                                   const struct gradient *gradient, struct error *error)
{
    json_t *map = json_object();
    FOR_EACH_TENSOR(tensor, gradient)
        json_object_set_new(map, tensor->name,
                            json_string(basename(writer->shards[tensor->shard].draft.path)));
    bool complete = json_object_size(map) == gradient->tensor_count;
    json_t *index = json_pack("{s{sI} so}", "metadata", "total_size", (json_int_t)gradient->bytes,
                              "weight_map", map);
    char *text = json_dumps(index, JSON_INDENT(2) | JSON_SORT_KEYS);
    json_decref(index);
    thorring_status status =
        text && complete
            ? draft_write(&writer->index, text, strlen(text), error)
            : INVALID("cannot write the index %s: its name must be UTF-8", writer->path);
    free(text);
    return status == THORRING_OK ? draft_sync(&writer->index, error) : status;
}

static thorring_status write_tensor(struct draft *draft, struct gradient *gradient,
                                    const struct tensor *tensor, struct error *error)
{
    for (uint64_t done = 0; done < tensor->bytes; done += WINDOW_BYTES) {
        uint64_t bytes = min_u64(tensor->bytes - done, WINDOW_BYTES);
        const char *data;
        TRY(gradient_view(gradient, tensor->offset + done, bytes, &data, error));
        TRY(draft_write(draft, data, bytes, error));
        progress_add(bytes);
    }
    return THORRING_OK;
}

thorring_status safetensors_writer_write(struct safetensors_writer *writer,
                                         struct gradient *gradient, uint64_t hash,
                                         struct error *error)
{
    progress_phase("saving", gradient->bytes);
    for (struct saved_shard *at = writer->shards; at < writer->shards + writer->shard_count; at++)
        TRY(draft_write(&at->draft, at->header, at->header_bytes, error));
    FOR_EACH_TENSOR(tensor, gradient)
        TRY(write_tensor(&writer->shards[shard_of(writer, tensor)].draft, gradient, tensor, error));
    for (size_t i = 0; i < writer->shard_count; i++)
        TRY(draft_sync(&writer->shards[i].draft, error));
    if (!writer->sharded)
        return THORRING_OK;
    TRY(name_shards(writer, hash, error));
    return write_index(writer, gradient, error);
}

/* Deletes a shard of the earlier index, unless the new index uses it too. A file whose name was not
 * made by name_shards() belongs to the user, and is kept. */
static void remove_if_replaced(const struct safetensors_writer *writer, const char *file)
{
    char stem[NAME_MAX + 1];
    char path[PATH_MAX];
    struct error ignored;
    stem_of(writer, stem);
    if (strncmp(file, stem, strlen(stem)) != 0 ||
        fnmatch("-????????????????"
                "-?????"
                "-of-?????.safetensors",
                file + strlen(stem), FNM_PATHNAME) != 0 ||
        path_beside(writer->path, file, path, &ignored) != THORRING_OK)
        return;
    for (size_t i = 0; i < writer->shard_count; i++)
        if (strcmp(writer->shards[i].draft.path, path) == 0)
            return;
    unlink(path);
}

thorring_status safetensors_writer_commit(struct safetensors_writer *writer, struct error *error)
{
    for (size_t i = 0; i < writer->shard_count; i++)
        TRY(draft_commit(&writer->shards[i].draft, error));
    if (!writer->sharded)
        return THORRING_OK;
    json_t *replaced = NULL;
    safetensors_read_index(writer->path, &replaced, error);
    thorring_status status = draft_commit(&writer->index, error);
    const char *name;
    json_t *file;
    json_object_foreach(replaced, name, file)
        if (status == THORRING_OK)
            remove_if_replaced(writer, json_string_value(file));
    json_decref(replaced);
    return status;
}

void safetensors_writer_close(struct safetensors_writer *writer)
{
    for (size_t i = 0; i < writer->shard_count; i++) {
        draft_close(&writer->shards[i].draft);
        free(writer->shards[i].header);
    }
    draft_close(&writer->index);
    free(writer->shards);
}
