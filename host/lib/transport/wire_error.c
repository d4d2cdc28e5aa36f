#include "lib/transport/wire_error.h"

struct wire_error error_to_wire(const struct error *error)
{
    struct wire_error wire = {.status = (uint16_t)error->status,
                              .kind = (uint16_t)error->kind,
                              .rank = (int16_t)error->rank,
                              .link_to = (int16_t)error->link_to};
    COPY_TEXT(wire.message, error->message);
    return wire;
}

thorring_status error_from_wire(struct error *error, const struct wire_error *wire)
{
    *error = (struct error){
        .status = wire->status, .kind = wire->kind, .rank = wire->rank, .link_to = wire->link_to};
    COPY_TEXT(error->message, wire->message);
    return error->status;
}

static bool is_rank(int rank, unsigned world)
{
    return rank >= 0 && rank < (int)world;
}

static bool names_valid_ranks(const struct wire_error *wire, unsigned world)
{
    if (wire->kind == THORRING_FAILURE_LINK)
        return is_rank(wire->rank, world) && is_rank(wire->link_to, world);
    return wire->rank == NO_RANK || is_rank(wire->rank, world);
}

void wire_error_sanitize(struct wire_error *wire, unsigned world)
{
    wire->message[sizeof wire->message - 1] = '\0';
    /* BUFFERS_IN_USE describes the caller's own buffers, so no other rank may report it. */
    if (wire->status == THORRING_IN_PROGRESS || wire->status == THORRING_BUFFERS_IN_USE ||
        wire->status > THORRING_INTERNAL_ERROR)
        wire->status = THORRING_PROTOCOL_ERROR;
    if (!wire->status || !thorring_failure_name(wire->kind) || !names_valid_ranks(wire, world)) {
        wire->kind = THORRING_FAILURE_NONE;
        wire->rank = wire->link_to = 0;
    }
}
