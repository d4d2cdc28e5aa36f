#include "app/launch/capture.h"

#include "app/io/console.h"
#include "app/launch/event_stream.h"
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
                             unsigned rank, const struct event *event, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-rank%u.nsys-rep", folder, thorring_engine_name(engine),
             rank);
    if (!capture->draft.open)
        TRY(draft_open(&capture->draft, path, 0, error));
    if (event->capture_piece) {
        unsigned char data[CAPTURE_PIECE_BYTES];
        size_t bytes;
        if (sodium_base642bin(data, sizeof data, event->capture_piece, strlen(event->capture_piece),
                              NULL, &bytes, NULL, sodium_base64_VARIANT_ORIGINAL) < 0)
            return FAIL(error, THORRING_PROTOCOL_ERROR,
                        "the Nsight report of rank %u arrived damaged", rank);
        return draft_write(&capture->draft, data, bytes, error);
    }
    TRY(draft_sync(&capture->draft, error));
    TRY(draft_commit(&capture->draft, error));
    capture->complete = true;
    const struct maybe_flag kernels = event->capture_end->kernels;
    capture->lacks_kernels = kernels.known && !kernels.value;
    console_say("saved %s%s", path, kernels.known ? "" : "; nsys could not read it back");
    return THORRING_OK;
}

thorring_status capture_check(const struct capture *capture, unsigned rank,
                              const struct result *result, struct error *error)
{
    const struct rank_result *record = &result->ranks.items[rank];
    if (!capture->complete)
        return FAIL(error, THORRING_UNAVAILABLE, "rank %u (%s): nsys made no report", rank,
                    record->host);
    if (record->device == THORRING_DEVICE_CUDA && capture->lacks_kernels)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "rank %u (%s): the capture holds no CUDA kernels; on a Jetson, tracing CUDA "
                    "needs --sudo, and an nsys that knows this driver",
                    rank, record->host);
    return THORRING_OK;
}
