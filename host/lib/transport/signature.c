#include "lib/transport/signature.h"

#include <inttypes.h>

const char *signature_text(const struct signature *call, char text[static SIGNATURE_TEXT_BYTES])
{
    const char *dtype = thorring_dtype_name(call->dtype);
    const char *op = thorring_op_name(call->op);
    if (call->kind == CALL_ALL_REDUCE && dtype && op)
        snprintf(text, SIGNATURE_TEXT_BYTES, "an all-reduce (%s) of %" PRIu64 " %s values", op,
                 call->count, dtype);
    else if (call->kind == CALL_BROADCAST && dtype)
        snprintf(text, SIGNATURE_TEXT_BYTES, "a broadcast of %" PRIu64 " %s values from rank %u",
                 call->count, dtype, call->root);
    else if (call->kind == CALL_ALL_GATHER || call->kind == CALL_ALL_TO_ALL)
        snprintf(text, SIGNATURE_TEXT_BYTES, "an %s of %" PRIu64 " bytes",
                 call->kind == CALL_ALL_GATHER ? "all-gather" : "all-to-all", call->count);
    else
        return call->kind == CALL_BARRIER ? "a barrier" : "another call";
    return text;
}

thorring_status signature_mismatch(const struct signature *ours, unsigned peer,
                                   const struct signature *theirs, struct error *error)
{
    char our_text[SIGNATURE_TEXT_BYTES];
    char their_text[SIGNATURE_TEXT_BYTES];
    return FAIL(error, THORRING_MISMATCH,
                "it made %s where rank %u made %s; every rank must make the same calls in the same "
                "order",
                signature_text(ours, our_text), peer, signature_text(theirs, their_text));
}
