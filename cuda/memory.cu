/* Allocates, frees, locates and shares the memory that the GPU works on. */
#include "context.cuh"
#include "lib/device/pages.h"

#include <cstring>

static_assert(sizeof(gpu_handle) == sizeof(cudaIpcMemHandle_t), "gpu_handle holds an IPC handle");

thorring_status locate(gpu *self, const void *memory, buffer *found, error *failure)
{
    Context &context = context_of(self);
    cudaPointerAttributes attributes;
    TRY(on_device(context, failure,
                  [&] { return CUDA(cudaPointerGetAttributes, &attributes, memory); }));
    char *address = static_cast<char *>(const_cast<void *>(memory));
    if (attributes.type == cudaMemoryTypeUnregistered)
        *found = {address, context.can_access_pageable ? address : nullptr};
    else if (attributes.type == cudaMemoryTypeHost)
        *found = {address, static_cast<char *>(attributes.devicePointer)};
    else if (attributes.type == cudaMemoryTypeManaged || attributes.device == context.ordinal)
        *found = {nullptr, address};
    else
        return FAIL(failure, THORRING_INVALID_ARGUMENT,
                    "a buffer is on GPU %d, but the communicator is on GPU %d", attributes.device,
                    context.ordinal);
    return THORRING_OK;
}

thorring_status free_bytes(gpu *self, uint64_t *bytes, error *failure)
{
    size_t total;
    return on_device(context_of(self), failure,
                     [&] { return CUDA(cudaMemGetInfo, bytes, &total); });
}

static thorring_status allocate_registered(Context &context, uint64_t bytes, void **host,
                                           error *failure)
{
    TRY(pages_map(bytes, host, failure));
    void *pages = *host;
    pages_touch(pages, pages_round_up(bytes));
    const thorring_status status = CUDA_WITH_TIMEOUT(context, nullptr, cudaHostRegister, pages,
                                                     pages_round_up(bytes), cudaHostRegisterMapped);
    /* After a timeout the call is still running and may yet register the pages, so keep them. */
    if (status != THORRING_OK && status != THORRING_TIMEOUT)
        pages_unmap(pages, bytes);
    return status;
}

thorring_status allocate(gpu *self, gpu_memory kind, uint64_t bytes, buffer *allocated,
                         error *failure)
{
    Context &context = context_of(self);
    void *host = nullptr;
    void *on_gpu = nullptr;
    if (kind == GPU_MEMORY_DEVICE)
        TRY(CUDA_WITH_TIMEOUT(context, &on_gpu, cudaMalloc, result, bytes));
    else if (kind == GPU_MEMORY_PINNED)
        TRY(CUDA_WITH_TIMEOUT(context, &host, cudaMallocHost, result, bytes));
    else
        TRY(allocate_registered(context, bytes, &host, failure));
    const thorring_status status = on_device(context, failure, [&] {
        return host ? CUDA(cudaHostGetDevicePointer, &on_gpu, host, 0) : THORRING_OK;
    });
    const buffer memory = {static_cast<char *>(host), static_cast<char *>(on_gpu)};
    error ignored;
    if (status == THORRING_OK)
        *allocated = memory;
    else
        release(self, kind, bytes, memory, &ignored);
    return status;
}

static thorring_status release_now(Context &context, gpu_memory kind, uint64_t bytes, buffer memory,
                                   error *failure)
{
    if (kind == GPU_MEMORY_DEVICE)
        return CUDA_WITH_TIMEOUT(context, nullptr, cudaFree, memory.device);
    if (kind == GPU_MEMORY_PINNED)
        return CUDA_WITH_TIMEOUT(context, nullptr, cudaFreeHost, memory.host);
    /* If this fails, the pages stay mapped, so that a registered address is never reused. */
    TRY(CUDA_WITH_TIMEOUT(context, nullptr, cudaHostUnregister, memory.host));
    pages_unmap(memory.host, bytes);
    return THORRING_OK;
}

thorring_status release(gpu *self, gpu_memory kind, uint64_t bytes, buffer memory, error *failure)
{
    Context &context = context_of(self);
    if (!memory.host && !memory.device)
        return THORRING_OK;
    if (context.release_timed_out)
        return FAIL(failure, THORRING_TIMEOUT, "the GPU is still too busy to free memory");
    const thorring_status status = release_now(context, kind, bytes, memory, failure);
    context.release_timed_out = status == THORRING_TIMEOUT;
    return status;
}

thorring_status export_memory(gpu *self, void *memory, gpu_handle *handle, error *failure)
{
    cudaIpcMemHandle_t exported;
    TRY(on_device(context_of(self), failure,
                  [&] { return CUDA(cudaIpcGetMemHandle, &exported, memory); }));
    memcpy(handle, &exported, sizeof exported);
    return THORRING_OK;
}

thorring_status import_memory(gpu *self, const gpu_handle *handle, char **memory, error *failure)
{
    Context &context = context_of(self);
    cudaIpcMemHandle_t imported;
    memcpy(&imported, handle, sizeof imported);
    void *mapped;
    TRY(CUDA_WITH_TIMEOUT(context, &mapped, cudaIpcOpenMemHandle, result, imported,
                          cudaIpcMemLazyEnablePeerAccess));
    /* Ask CUDA which GPU holds the memory. The peer's own device number may differ from ours,
     * because of CUDA_VISIBLE_DEVICES. */
    cudaPointerAttributes attributes;
    const thorring_status status = on_device(
        context, failure, [&] { return CUDA(cudaPointerGetAttributes, &attributes, mapped); });
    if (status != THORRING_OK) {
        TRY(close_import(self, static_cast<char *>(mapped), failure));
        return status;
    }
    context.peer_ordinal = attributes.device;
    *memory = static_cast<char *>(mapped);
    return THORRING_OK;
}

thorring_status close_import(gpu *self, char *memory, error *failure)
{
    return CUDA_WITH_TIMEOUT(context_of(self), nullptr, cudaIpcCloseMemHandle, memory);
}
