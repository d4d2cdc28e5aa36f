#include "lib/comm/allocator.h"

#include "lib/comm/result.h"
#include "lib/device/pages.h"

#include <inttypes.h>
#include <stdlib.h>

struct allocation {
    struct allocation *next;
    struct buffer buffer;
    uint64_t bytes;
};

bool allocator_draws_on_host(const struct engine_context *context)
{
    const struct gpu *gpu = context->gpu;
    return !gpu || gpu->integrated || context->settings.path == THORRING_PATH_COHERENT;
}

static thorring_status allocate_buffer(struct engine_context *context, struct allocation *made,
                                       struct error *error)
{
    struct gpu *gpu = context->gpu;
    /* Linux overcommits memory, and would kill a process only when the pages are touched. */
    uint64_t room = machine_free_bytes("");
    if (made->bytes > room && allocator_draws_on_host(context))
        return FAIL(error, THORRING_NO_MEMORY,
                    "%" PRIu64 " bytes cannot fit: %" PRIu64 " are free%s", made->bytes, room,
                    context->info.memory_advice);
    if (!gpu) {
        TRY(pages_map(made->bytes, (void **)&made->buffer.host, error));
        pages_touch(made->buffer.host, made->bytes);
        return THORRING_OK;
    }
    if (context->info.path == THORRING_PATH_COHERENT) {
        if (!gpu->ops->allocate(gpu, GPU_MEMORY_REGISTERED, made->bytes, &made->buffer, error))
            return THORRING_OK;
        TRY(engine_fall_back(context, THORRING_PATH_COHERENT, error));
        context->info.path = THORRING_PATH_STAGED;
    }
    return gpu->ops->allocate(gpu, GPU_MEMORY_DEVICE, made->bytes, &made->buffer, error);
}

static thorring_status release_buffer(struct gpu *gpu, const struct allocation *allocation,
                                      struct error *error)
{
    if (gpu)
        return gpu->ops->release(
            gpu, allocation->buffer.host ? GPU_MEMORY_REGISTERED : GPU_MEMORY_DEVICE,
            allocation->bytes, allocation->buffer, error);
    pages_unmap(allocation->buffer.host, allocation->bytes);
    return THORRING_OK;
}

static thorring_status allocate(thorring_comm *comm, uint64_t bytes, void **memory,
                                struct error *error)
{
    if (!comm || !memory)
        return FAIL(
            error, THORRING_INVALID_ARGUMENT,
            "thorring_alloc() needs a communicator and a pointer for the result, but one is NULL");
    *memory = NULL;
    struct allocation *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error);
    made->bytes = max_u64(bytes, 1);
    pthread_mutex_lock(&comm->allocations_lock);
    thorring_status status = allocate_buffer(&comm->context, made, error);
    if (status == THORRING_OK) {
        made->next = comm->allocations;
        comm->allocations = made;
        *memory = buffer_address(made->buffer);
    } else {
        free(made);
    }
    pthread_mutex_unlock(&comm->allocations_lock);
    return status;
}

thorring_status comm_await_idle(thorring_comm *comm, struct error *error)
{
    const uint64_t timeout_ns = comm->context.settings.abort_timeout_ns;
    pthread_mutex_lock(&comm->allocations_lock);
    if (atomic_load(&comm->abort_hung) &&
        comm->engine->ops->halt(comm->engine, now_ns() + timeout_ns))
        atomic_store(&comm->abort_hung, false);
    pthread_mutex_unlock(&comm->allocations_lock);
    if (atomic_load(&comm->abort_hung))
        return FAIL(error, THORRING_BUFFERS_IN_USE,
                    "the abort has not returned, so the GPU or NCCL may still use this "
                    "communicator's memory");
    if (!engine_may_free(&comm->context))
        return FAIL(error, THORRING_BUFFERS_IN_USE,
                    "work on the GPU is still running after %g s, so its memory cannot be freed or "
                    "used again yet",
                    to_seconds(timeout_ns));
    return THORRING_OK;
}

static thorring_status deallocate(thorring_comm *comm, const void *memory, struct error *error)
{
    if (!comm)
        return FAIL(error, THORRING_INVALID_ARGUMENT, "the communicator is NULL");
    TRY(comm_await_idle(comm, error));
    pthread_mutex_lock(&comm->allocations_lock);
    struct allocation **link = &comm->allocations;
    while (*link && buffer_address((*link)->buffer) != memory)
        link = &(*link)->next;
    struct allocation *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&comm->allocations_lock);
    if (!found)
        return FAIL(error, THORRING_INVALID_ARGUMENT,
                    "this memory is not from this communicator's thorring_alloc()");
    thorring_status status = release_buffer(comm->context.gpu, found, error);
    free(found);
    return status;
}

thorring_status thorring_alloc(thorring_comm *comm, uint64_t bytes, void **memory)
{
    struct error error;
    return publish_result(comm, allocate(comm, bytes, memory, &error), &error);
}

thorring_status thorring_free(thorring_comm *comm, void *memory)
{
    struct error error;
    return memory ? publish_result(comm, deallocate(comm, memory, &error), &error) : THORRING_OK;
}

void allocator_close(thorring_comm *comm, bool release)
{
    while (comm->allocations) {
        struct allocation *allocation = comm->allocations;
        struct error ignored;
        comm->allocations = allocation->next;
        if (release)
            release_buffer(comm->context.gpu, allocation, &ignored);
        free(allocation);
    }
    pthread_mutex_destroy(&comm->allocations_lock);
}
