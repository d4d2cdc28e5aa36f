#include "lib/engine/pipeline/paths.h"

#include "base/thread.h"
#include "lib/device/pages.h"

#include <sys/socket.h>

/* Every path keeps all three pools, since any call may bring device memory. */
static thorring_status make_gpu_pools(struct paths *paths, struct engine_context *context,
                                      struct error *error)
{
    struct gpu *gpu = context->gpu;
    thorring_path asked = context->settings.path;
    uint64_t bytes = paths->slots.bytes;
    context->info.path = THORRING_PATH_STAGED;
    paths->inbound_kind = GPU_MEMORY_PINNED;
    if (asked == THORRING_PATH_COHERENT || (asked == THORRING_PATH_AUTO && gpu->integrated)) {
        if (gpu->ops->allocate(gpu, GPU_MEMORY_REGISTERED, bytes, &paths->slots.inbound, error))
            TRY(engine_fall_back(context, THORRING_PATH_COHERENT, error));
    }
    if (paths->slots.inbound.host) {
        context->info.path = THORRING_PATH_COHERENT;
        paths->inbound_kind = GPU_MEMORY_REGISTERED;
    } else {
        TRY(gpu->ops->allocate(gpu, GPU_MEMORY_PINNED, bytes, &paths->slots.inbound, error));
    }
    TRY(gpu->ops->allocate(gpu, GPU_MEMORY_PINNED, bytes, &paths->slots.outbound, error));
    if (paths->slots.parked_tiles > 0)
        TRY(gpu->ops->allocate(gpu, GPU_MEMORY_PINNED, slots_lengths_bytes(&paths->slots),
                               &paths->slots.lengths, error));
    /* CUDA shares whole 2 MiB blocks, so the pool must not leave room in one for anything else. */
    struct buffer on_gpu;
    TRY(gpu->ops->allocate(gpu, GPU_MEMORY_DEVICE, pages_round_up(bytes), &on_gpu, error));
    paths->slots.on_gpu = on_gpu.device;
    return THORRING_OK;
}

static bool can_peer(const struct engine_context *context, unsigned other)
{
    const struct member *self = &context->roster->members[context->settings.rank];
    const struct member *peer = &context->roster->members[other];
    return self != peer && self->offers_peer_path && peer->offers_peer_path &&
           members_share_loopback(self, peer);
}

_Static_assert(sizeof(struct gpu_handle) == sizeof((struct peer_offer){0}).handle,
               "a GPU handle fits an offer exactly");

static thorring_status import_right(struct paths *paths, struct engine_context *context,
                                    const struct peer_offer *offer, struct error *error)
{
    struct gpu *gpu = context->gpu;
    if (!offer->valid)
        return FAIL(error, THORRING_UNAVAILABLE, "the next rank cannot share its GPU memory");
    TRY(gpu->ops->import_memory(gpu, (const struct gpu_handle *)offer->handle,
                                &paths->slots.on_right_gpu, error));
    context->info.path = THORRING_PATH_PEER;
    lanes_add(&context->links.lanes, "peer", 0, true);
    return THORRING_OK;
}

/* Each rank offers its GPU slots to its left neighbour, and then learns whether it mapped them. */
static thorring_status link_peers(struct paths *paths, struct engine_context *context,
                                  struct error *error)
{
    const struct settings *settings = &context->settings;
    unsigned left = left_of(settings->rank, settings->world);
    unsigned right = right_of(settings->rank, settings->world);
    struct gpu *gpu = context->gpu;
    struct peer_offer offer = {0};
    struct peer_offer offers[THORRING_MAX_RANKS];
    if (gpu && can_peer(context, left)) {
        offer.valid = !gpu->ops->export_memory(gpu, paths->slots.on_gpu,
                                               (struct gpu_handle *)offer.handle, error);
        if (!offer.valid)
            TRY(engine_fall_back(context, THORRING_PATH_PEER, error));
    }
    TRY(control_exchange(context->control, &offer, 0, offers, sizeof offer, error));

    if (gpu && can_peer(context, right)) {
        if (import_right(paths, context, &offers[right], error) != THORRING_OK)
            TRY(engine_fall_back(context, THORRING_PATH_PEER, error));
    } else if (settings->path == THORRING_PATH_PEER) {
        return FAIL(error, THORRING_UNAVAILABLE,
                    "the peer path is unavailable: it needs the next rank on the same host, no "
                    "link rate, and "
                    "discrete GPUs");
    }
    uint8_t imported = paths->slots.on_right_gpu != NULL;
    uint8_t all_imported[THORRING_MAX_RANKS];
    paths->left_writes_here = offer.valid;
    TRY(control_exchange(context->control, &imported, 0, all_imported, 1, error));
    paths->left_writes_here = offer.valid && all_imported[left];
    return THORRING_OK;
}

static thorring_status make_cpu_pools(struct slots *slots, struct error *error)
{
    TRY(pages_map(slots->bytes, (void **)&slots->inbound.host, error));
    if (slots->parked_tiles == 0)
        return THORRING_OK;
    TRY(pages_map(slots->bytes, (void **)&slots->outbound.host, error));
    return pages_map(slots_lengths_bytes(slots), (void **)&slots->lengths.host, error);
}

thorring_status paths_open(struct paths *paths, struct engine_context *context, struct error *error)
{
    const struct settings *settings = &context->settings;
    paths->slots = slots_measure(settings->segment_bytes, settings->world,
                                 context->links.topology != LINKS_RING);
    paths->slots.parked_tiles = settings->compress ? MAX_PARKED_TILES : 0;
    TRY(context->gpu ? make_gpu_pools(paths, context, error)
                     : make_cpu_pools(&paths->slots, error));
    return link_peers(paths, context, error);
}

/* Freeing memory that another process has mapped is undefined. The left rank closes its mapping
 * before its data connections, so a closed connection shows that the mapping is gone. */
static bool left_has_unmapped(const struct engine_context *context)
{
    struct pollfd fd = {.fd = link_from_left(context)->channels[0].fd, .events = POLLRDHUP};
    poll_for(&fd, 1, min_u64(context->settings.abort_timeout_ns, SECOND));
    return fd.revents != 0;
}

/* The mapping cannot be closed, so the connection is left open too. That keeps the right-hand rank
 * from freeing the mapped memory. */
void paths_abandon(const struct paths *paths, struct engine_context *context)
{
    if (paths->slots.on_right_gpu)
        link_to_right(context)->channels[0].fd = -1;
}

/* Errors are dropped here: nothing could be done about them, and none affects a result. */
void paths_close(struct paths *paths, struct engine_context *context)
{
    struct gpu *gpu = context->gpu;
    uint64_t bytes = paths->slots.bytes;
    if (!gpu) {
        pages_unmap(paths->slots.inbound.host, bytes);
        pages_unmap(paths->slots.outbound.host, bytes);
        pages_unmap(paths->slots.lengths.host, slots_lengths_bytes(&paths->slots));
        return;
    }
    struct error ignored;
    if (paths->slots.on_right_gpu) {
        if (gpu->ops->close_import(gpu, paths->slots.on_right_gpu, &ignored) == THORRING_OK)
            shutdown(link_to_right(context)->channels[0].fd, SHUT_WR);
        else
            paths_abandon(paths, context);
    }
    gpu->ops->release(gpu, paths->inbound_kind, bytes, paths->slots.inbound, &ignored);
    gpu->ops->release(gpu, GPU_MEMORY_PINNED, bytes, paths->slots.outbound, &ignored);
    gpu->ops->release(gpu, GPU_MEMORY_PINNED, slots_lengths_bytes(&paths->slots),
                      paths->slots.lengths, &ignored);
    if (!paths->left_writes_here || left_has_unmapped(context))
        gpu->ops->release(gpu, GPU_MEMORY_DEVICE, bytes,
                          (struct buffer){.device = paths->slots.on_gpu}, &ignored);
}
