#include "lib/common/last_error.h"

static _Thread_local thorring_verdict last_verdict;

thorring_status error_publish(const struct error *error, const thorring_verdict *verdict)
{
    if (verdict)
        last_verdict = *verdict;
    else
        verdict_from_error(&last_verdict, error);
    COPY_TEXT(last_verdict.message, error->message);
    return error->status;
}

const char *thorring_last_error(void)
{
    return last_verdict.message;
}

const thorring_verdict *thorring_last_verdict(void)
{
    return &last_verdict;
}
