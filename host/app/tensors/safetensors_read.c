/* Reads safetensors headers and indexes. The files are not trusted, so every number is checked. */
#include "app/tensors/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *safetensors_dtype(thorring_dtype dtype)
{
    static const char *const names[] = {"BF16", "F16", "F32", "I32"};
    return names[dtype];
}

bool safetensors_is_index(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".json") == 0;
}

static bool read_whole_number(const json_t *value, uint64_t *number)
{
    *number = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

/* Computes a tensor's size. Returns false if the shape is not a list of whole numbers, or if the
 * size overflows. */
static bool size_of_shape(const json_t *shape, uint64_t element_bytes, uint64_t *bytes)
{
    bool overflows = false;
    bool empty = false;
    *bytes = element_bytes;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        uint64_t extent;
        if (!read_whole_number(json_array_get(shape, i), &extent))
            return false;
        overflows |= __builtin_mul_overflow(*bytes, extent, bytes);
        empty |= extent == 0;
    }
    return json_is_array(shape) && (empty || !overflows);
}

static thorring_status read_entry(const char *path, const json_t *entry, struct tensor *tensor,
                                  struct error *error)
{
    const char *name = tensor->name;
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t end;
    if (!dtype)
        return INVALID("%s: tensor '%.200s' has no dtype", path, name);
    while (strcmp(dtype, safetensors_dtype(tensor->dtype)) != 0)
        if (++tensor->dtype == (thorring_dtype)DTYPE_COUNT)
            return INVALID("%s: tensor '%.200s' is %.20s; the types are BF16, F16, F32 and I32",
                           path, name, dtype);
    tensor->shape = json_incref(json_object_get(entry, "shape"));
    if (!size_of_shape(tensor->shape, thorring_dtype_bytes(tensor->dtype), &tensor->bytes))
        return INVALID("%s: tensor '%.200s' has no valid shape", path, name);
    if (json_array_size(offsets) != 2 ||
        !read_whole_number(json_array_get(offsets, 0), &tensor->file_offset) ||
        !read_whole_number(json_array_get(offsets, 1), &end) || end < tensor->file_offset)
        return INVALID("%s: tensor '%.200s' has no valid data_offsets", path, name);
    if (end - tensor->file_offset != tensor->bytes)
        return INVALID("%s: tensor '%.200s' is inconsistent: its shape needs %" PRIu64
                       " bytes, but its data_offsets span %" PRIu64,
                       path, name, tensor->bytes, end - tensor->file_offset);
    return THORRING_OK;
}

static int by_file_offset(const void *left, const void *right)
{
    const struct tensor *a = left;
    const struct tensor *b = right;
    if (a->file_offset != b->file_offset)
        return a->file_offset < b->file_offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Checks that the tensors cover the data with no gap or overlap, and makes their offsets relative
 * to the start of the file. */
static thorring_status check_offsets(const char *path, struct tensor *tensors, size_t count,
                                     uint64_t data_start, uint64_t data_bytes, struct error *error)
{
    qsort(tensors, count, sizeof *tensors, by_file_offset);
    uint64_t end = 0;
    for (struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->file_offset != end)
            return INVALID("%s: tensor '%.200s' is inconsistent: it %s the one before it", path,
                           tensor->name,
                           tensor->file_offset < end ? "overlaps" : "leaves a gap after");
        end += tensor->bytes;
        tensor->file_offset += data_start;
    }
    if (end != data_bytes)
        return INVALID("%s is %s: its header describes %" PRIu64
                       " bytes of data, but it has %" PRIu64,
                       path, end > data_bytes ? "truncated" : "inconsistent", end, data_bytes);
    return THORRING_OK;
}

static thorring_status read_tensors(struct gradient *gradient, json_t *header, uint64_t data_start,
                                    uint64_t data_bytes, struct error *error)
{
    struct shard *shard = &gradient->shards[gradient->shard_count - 1];
    const size_t first = gradient->tensor_count;
    struct tensor *grown = checked_memory(
        reallocarray(gradient->tensors, first + json_object_size(header) + 1, sizeof *grown));
    gradient->tensors = grown;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, METADATA_KEY) == 0) {
            shard->metadata = json_is_object(entry) ? json_incref(entry) : NULL;
            continue;
        }
        struct tensor *tensor = &grown[gradient->tensor_count++];
        *tensor = (struct tensor){.name = text_copy(name), .shard = gradient->shard_count - 1};
        TRY(read_entry(shard->path, entry, tensor, error));
    }
    return check_offsets(shard->path, grown + first, gradient->tensor_count - first, data_start,
                         data_bytes, error);
}

static thorring_status parse_header(const struct shard *shard, uint64_t bytes, json_t **header,
                                    struct error *error)
{
    char *text = allocate_zeroed(bytes + 1);
    thorring_status status = read_at(shard->fd, shard->path, text, bytes, sizeof bytes, error);
    json_error_t json_error = {.text = "it is not an object"};
    if (status == THORRING_OK && bytes > 0 && *text == '{')
        *header = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &json_error);
    free(text);
    if (status == THORRING_OK && !*header)
        return INVALID("%s has no valid safetensors header: %s", shard->path, json_error.text);
    return status;
}

/* Adds one file's tensors to the gradient. The caller has made room in `gradient->shards`. */
static thorring_status open_shard(struct gradient *gradient, const char *path, struct error *error)
{
    struct shard *shard = &gradient->shards[gradient->shard_count++];
    struct stat file;
    shard->path = text_copy(path);
    shard->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (shard->fd < 0 || fstat(shard->fd, &file) < 0)
        return INVALID("cannot read %s: %m", path);
    if (!S_ISREG(file.st_mode))
        return INVALID("%s is not a file; name a .safetensors file or a .json index", path);
    uint64_t header_bytes;
    TRY(read_at(shard->fd, path, &header_bytes, sizeof header_bytes, 0, error));
    if (header_bytes > MAX_HEADER_BYTES)
        return INVALID("%s is not a safetensors file, or its header is over the limit of 100 MB",
                       path);
    uint64_t data_start = sizeof header_bytes + header_bytes;
    if (data_start > (uint64_t)file.st_size)
        return INVALID("%s is truncated: it ends inside its header", path);
    json_t *header = NULL;
    TRY(parse_header(shard, header_bytes, &header, error));
    thorring_status status =
        read_tensors(gradient, header, data_start, (uint64_t)file.st_size - data_start, error);
    json_decref(header);
    return status;
}

thorring_status safetensors_read_index(const char *path, json_t **map, struct error *error)
{
    json_t *index;
    TRY(read_json_file(path, MAX_HEADER_BYTES, JSON_REJECT_DUPLICATES, &index, error));
    json_t *found = json_object_get(index, "weight_map");
    bool valid = json_is_object(found);
    const char *name;
    json_t *file;
    json_object_foreach(found, name, file)
        valid &= json_is_string(file);
    *map = valid ? json_incref(found) : NULL;
    json_decref(index);
    return valid ? THORRING_OK
                 : INVALID("%s is not a safetensors index: it needs a weight_map from tensors to "
                           "files",
                           path);
}

/* Opens every shard that the index lists. Each shard's tensors are removed from `map`, so any entry
 * that remains names a shard that is still to be opened. */
static thorring_status open_shards(struct gradient *gradient, const char *index, json_t *map,
                                   struct error *error)
{
    while (json_object_size(map) > 0) {
        void *next = json_object_iter(map);
        char file[PATH_MAX];
        char path[PATH_MAX];
        COPY_TEXT(file, json_string_value(json_object_iter_value(next)));
        TRY(path_beside(index, file, path, error));
        size_t first = gradient->tensor_count;
        TRY(open_shard(gradient, path, error));
        for (size_t i = first; i < gradient->tensor_count; i++) {
            const char *name = gradient->tensors[i].name;
            const char *listed = json_string_value(json_object_get(map, name));
            if (!listed || strcmp(listed, file) != 0)
                return INVALID("%s is inconsistent: it does not put tensor '%.200s' in %s", index,
                               name, file);
            json_object_del(map, name);
        }
        const char *name;
        json_t *listed;
        json_object_foreach(map, name, listed)
            if (strcmp(json_string_value(listed), file) == 0)
                return INVALID("%s is inconsistent: tensor '%.200s' is not in %s", index, name,
                               file);
    }
    return THORRING_OK;
}

thorring_status safetensors_open(struct gradient *gradient, const char *path, struct error *error)
{
    json_t *map = NULL;
    if (safetensors_is_index(path))
        TRY(safetensors_read_index(path, &map, error));
    gradient->source = SOURCE_FILES;
    gradient->shards = allocate_zeroed((json_object_size(map) + 1) * sizeof *gradient->shards);
    thorring_status status =
        map ? open_shards(gradient, path, map, error) : open_shard(gradient, path, error);
    json_decref(map);
    return status == THORRING_OK ? gradient_arrange(gradient, error) : status;
}
