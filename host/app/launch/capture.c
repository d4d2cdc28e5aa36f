#include "app/launch/capture.h"

#include "app/io/console.h"
#include "app/launch/protocol.h"
#include "app/records/report.h"
#include "base/trace.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

thorring_status capture_prepare(const char *folder, struct error *error)
{
    if (!trace_is_built_in())
        return FAIL(error, THORRING_UNAVAILABLE,
                    "--nsys needs NVTX, and this thorring was built without the CUDA toolkit");
    char inside[PATH_MAX];
    snprintf(inside, sizeof inside, "%s/.", folder);
    if ((mkdir(folder, 0777) < 0 && errno != EEXIST) || access(inside, W_OK) < 0)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "cannot write in %s: %m", folder);
    return THORRING_OK;
}

thorring_status capture_take(struct capture *capture, const char *folder, thorring_engine engine,
                             unsigned rank, const json_t *piece, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-rank%u.nsys-rep", folder, thorring_engine_name(engine),
             rank);
    if (!capture->draft.open)
        TRY(draft_open(&capture->draft, path, 0, error));
    if (json_is_string(piece)) {
        unsigned char data[CAPTURE_PIECE_BYTES];
        size_t bytes;
        if (sodium_base642bin(data, sizeof data, json_string_value(piece),
                              json_string_length(piece), NULL, &bytes, NULL,
                              sodium_base64_VARIANT_ORIGINAL) < 0)
            return FAIL(error, THORRING_PROTOCOL_ERROR, "rank %u's capture came damaged", rank);
        return draft_write(&capture->draft, data, bytes, error);
    }
    TRY(draft_sync(&capture->draft, error));
    TRY(draft_commit(&capture->draft, error));
    capture->complete = true;
    capture->lacks_kernels = json_is_false(json_object_get(piece, "kernels"));
    console_say("saved %s%s", path,
                json_is_null(json_object_get(piece, "kernels")) ? "; nsys could not read it back"
                                                                : "");
    return THORRING_OK;
}

thorring_status capture_check(const struct capture *capture, unsigned rank, const json_t *result,
                              struct error *error)
{
    const json_t *record = json_array_get(json_object_get(result, "ranks"), rank);
    if (!capture->complete)
        return FAIL(error, THORRING_UNAVAILABLE, "rank %u (%s): nsys made no report", rank,
                    text_of(record, "host"));
    if (strcmp(text_of(record, "device"), "cuda") == 0 && capture->lacks_kernels)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "rank %u (%s): the capture holds no CUDA kernels; on a Jetson, tracing CUDA "
                    "needs --sudo, and an nsys that knows this driver",
                    rank, text_of(record, "host"));
    return THORRING_OK;
}
