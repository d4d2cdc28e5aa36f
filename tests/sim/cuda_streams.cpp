/* Simulated streams, events and kernel launches. Streams advance only while the host queries or
 * waits for them, one operation at a time, in a seeded random order. So code that does not wait for
 * its event reads stale data. */
#include "cuda_state.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

struct CUevent_st {
    int device;
    std::shared_ptr<bool> complete = std::make_shared<bool>(true);
};

namespace sim
{

uint3 block_index, thread_index, grid_size, block_size;

CUstream_st *resolve(cudaStream_t stream)
{
    if (!stream)
        return &state().default_streams[current_device()];
    const auto &all = state().streams;
    return std::count(all.begin(), all.end(), stream) ? stream : nullptr;
}

cudaError_t enqueue(cudaStream_t stream, Operation operation)
{
    const std::lock_guard guard(state().lock);
    CUstream_st *found = resolve(stream);
    if (!found)
        return cudaErrorInvalidResourceHandle;
    found->queue.push_back(std::move(operation));
    return cudaSuccess;
}

/* Returns false if no operation finished. */
static bool advance_one_stream()
{
    std::vector<CUstream_st *> busy;
    for (CUstream_st *stream : state().streams)
        if (!stream->queue.empty())
            busy.push_back(stream);
    if (busy.empty() || state().sticky_error || state().operations_left == 0)
        return false;
    auto &queue = busy[state().random() % busy.size()]->queue;
    const bool finished = queue.front()();
    if (finished) {
        queue.pop_front();
        state().operations_left--;
    }
    return finished;
}

static cudaError_t query(const std::function<bool()> &is_complete)
{
    for (unsigned turns = state().random() % 4; turns > 0; turns--)
        advance_one_stream();
    if (state().sticky_error)
        return state().sticky_error;
    return is_complete() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t drain(std::unique_lock<std::recursive_mutex> &guard, CUstream_st *stream)
{
    const auto holds_up = [&](CUstream_st *other) {
        return (!stream || other == stream) && !other->queue.empty();
    };
    while (!state().sticky_error &&
           std::any_of(state().streams.begin(), state().streams.end(), holds_up)) {
        if (!advance_one_stream()) {
            guard.unlock();
            usleep(100);
            guard.lock();
        }
    }
    return state().sticky_error;
}

static bool is_mapped(const char *address)
{
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    char *start = const_cast<char *>(address) - reinterpret_cast<uintptr_t>(address) % page;
    return reinterpret_cast<uintptr_t>(address) >> 32 != 0 && msync(start, 1, MS_ASYNC) == 0;
}

/* Replaces each device address among a kernel's arguments with the address of its backing memory.
 * The pointers at the start of the struct are taken to be the kernel's buffers. Returns false if
 * the GPU cannot access one of those buffers. */
static bool translate(std::vector<char> &arguments)
{
    bool leading = true;
    for (size_t at = 0; at + sizeof(char *) <= arguments.size(); at += sizeof(char *)) {
        const char *word;
        memcpy(&word, &arguments[at], sizeof word);
        leading = leading && is_mapped(word);
        if (!leading && !region_at(word))
            continue;
        if (!(word = reach(word, 0)))
            return false;
        memcpy(&arguments[at], &word, sizeof word);
    }
    return true;
}

static cudaError_t cudaLaunchKernel(cudaStream_t stream, dim3 grid, dim3 block, Operation run)
{
    ENTER;
    if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > 1024)
        return cudaErrorInvalidConfiguration;
    if (!resolve(stream) || resolve(stream)->device != current_device())
        return cudaErrorInvalidResourceHandle;
    return enqueue(stream, std::move(run));
}

cudaError_t launch(std::function<void(const void *)> thread, dim3 grid, dim3 block,
                   std::vector<char> arguments, bool cooperates, cudaStream_t stream)
{
    auto run = [=, thread = std::move(thread), arguments = std::move(arguments)]() mutable {
        if (!translate(arguments)) {
            state().sticky_error = cudaErrorIllegalAddress;
            return true;
        }
        grid_size = grid;
        block_size = block;
        for (block_index.x = grid.x; block_index.x-- > 0;) {
            if (cooperates)
                run_cooperating([&] { thread(arguments.data()); });
            for (thread_index.x = 0; thread_index.x < block.x && !cooperates; thread_index.x++)
                thread(arguments.data());
        }
        return true;
    };
    return cudaLaunchKernel(stream, grid, block, std::move(run));
}

} // namespace sim

using sim::state;

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    ENTER;
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int /* priority */)
{
    ENTER;
    if (flags != cudaStreamNonBlocking)
        sim::violation("streams that wait for the default stream are not simulated");
    *pStream = new CUstream_st{sim::current_device(), {}};
    state().streams.push_back(*pStream);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    ENTER;
    if (!stream || !sim::resolve(stream))
        return cudaErrorInvalidResourceHandle;
    sim::drain(guard, stream);
    state().streams.erase(std::find(state().streams.begin(), state().streams.end(), stream));
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    ENTER;
    const CUstream_st *found = sim::resolve(stream);
    return found ? sim::query([&] { return found->queue.empty(); })
                 : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    ENTER;
    CUstream_st *found = sim::resolve(stream);
    return found ? sim::drain(guard, found) : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaDeviceSynchronize()
{
    ENTER;
    return sim::drain(guard, nullptr);
}

/* The function runs on its own thread, so that it blocks only its own stream. */
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    ENTER;
    return sim::enqueue(stream, [=, returned = std::shared_ptr<std::atomic<bool>>()]() mutable {
        if (!returned) {
            returned = std::make_shared<std::atomic<bool>>(false);
            std::thread([=] {
                fn(userData);
                *returned = true;
            }).detach();
        }
        return returned->load();
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /* flags */)
{
    ENTER;
    *event = new CUevent_st{sim::current_device()};
    state().events.insert(*event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    ENTER;
    if (!state().events.erase(event))
        return cudaErrorInvalidResourceHandle;
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    ENTER;
    if (!state().events.count(event) || !sim::resolve(stream) ||
        sim::resolve(stream)->device != event->device)
        return cudaErrorInvalidResourceHandle;
    event->complete = std::make_shared<bool>(false);
    return sim::enqueue(stream, [complete = event->complete] { return *complete = true; });
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    ENTER;
    return state().events.count(event) ? sim::query([&] { return *event->complete; })
                                       : cudaErrorInvalidResourceHandle;
}
