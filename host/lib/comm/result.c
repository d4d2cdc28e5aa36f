#include "lib/comm/result.h"

#include "lib/common/log.h"

thorring_status publish_result(thorring_comm *comm, thorring_status status,
                               const struct error *error)
{
    if (status == THORRING_OK || status == THORRING_IN_PROGRESS)
        return status;
    if (!comm)
        return error_publish(error, NULL);
    if (!error->kind || !failure_raised(&comm->context.failure)) {
        LOG(WARN, &comm->context.settings, "%s: %s", thorring_status_string(status),
            error->message);
        return error_publish(error, NULL);
    }
    thorring_verdict verdict = comm->context.failure.verdict;
    verdict.abort_ns = atomic_load(&comm->abort_ns);
    verdict.abort_forced = atomic_load(&comm->context.abort_forced);
    return error_publish(error, &verdict);
}
