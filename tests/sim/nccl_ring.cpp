/* The simulated NCCL's collectives. Its ring adds in a different order from thorring's, as the real
 * NCCL's does. */
#include "nccl_state.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace
{

constexpr size_t PIECE_BYTES = size_t{512} << 10;

template <typename Value> Value combine(ncclRedOp_t op, Value a, Value b)
{
    if constexpr (std::is_integral_v<Value>)
        return op == ncclMin   ? std::min(a, b)
               : op == ncclMax ? std::max(a, b)
                               : static_cast<Value>(int64_t{a} + b);
    else
        return Value(op == ncclMin   ? fminf(float(a), float(b))
                     : op == ncclMax ? fmaxf(float(a), float(b))
                                     : float(a) + float(b));
}

/* As in NCCL, the buffer is reduced in rounds, each with one piece for each rank. */
template <typename Value> bool all_reduce(ncclComm *comm, const Collective &job)
{
    const size_t world = comm->world;
    const size_t piece = PIECE_BYTES / sizeof(Value);
    const auto *input = reinterpret_cast<const Value *>(job.input);
    auto *output = reinterpret_cast<Value *>(job.output);
    std::vector<Value> arrived(piece);
    for (size_t first = 0; first < job.count; first += piece * world) {
        const size_t end = std::min(job.count, first + piece * world);
        const auto edge = [&](size_t index) { return first + (end - first) * index / world; };
        const float share = float(Value(1.0F / float(world)));
        for (size_t i = first; i < end; i++)
            output[i] = job.op == ncclAvg ? Value(float(input[i]) * share) : input[i];
        for (size_t k = 0; k < 2 * (world - 1); k++) {
            const size_t sent = (comm->rank + 3 * world - k - 1) % world;
            const size_t got = (sent + world - 1) % world;
            const size_t count = edge(got + 1) - edge(got);
            if (!nccl_exchange(comm, output + edge(sent),
                               (edge(sent + 1) - edge(sent)) * sizeof(Value), arrived.data(),
                               count * sizeof(Value)))
                return false;
            for (size_t i = 0; i < count; i++) {
                Value &value = output[edge(got) + i];
                value = k < world - 1 ? combine(job.op, arrived[i], value) : arrived[i];
            }
        }
    }
    return true;
}

bool broadcast(ncclComm *comm, const Collective &job)
{
    const size_t bytes =
        job.count * (job.dtype == ncclFloat16 || job.dtype == ncclBfloat16 ? 2 : 4);
    const bool is_last = (comm->rank + 1) % comm->world == job.root;
    if (comm->rank == job.root)
        memmove(job.output, job.input, bytes);
    else if (!nccl_exchange(comm, nullptr, 0, job.output, bytes))
        return false;
    return is_last || nccl_exchange(comm, job.output, bytes, nullptr, 0);
}

bool perform(ncclComm *comm, const Collective &job)
{
    if (job.root >= 0)
        return broadcast(comm, job);
    switch (job.dtype) {
    case ncclBfloat16: return all_reduce<__nv_bfloat16>(comm, job);
    case ncclFloat16: return all_reduce<__half>(comm, job);
    case ncclFloat32: return all_reduce<float>(comm, job);
    case ncclInt32: return all_reduce<int32_t>(comm, job);
    default: sim::violation("NCCL is given a type that thorring does not have");
    }
}

} // namespace

void nccl_proxy(ncclComm *comm)
{
    std::unique_lock guard(comm->lock);
    comm->wake.wait(guard, [&] { return comm->aborted || comm->wants_connections; });
    guard.unlock();
    comm->connected = !comm->aborted && nccl_connect_channels(comm);
    guard.lock();
    while (!comm->aborted) {
        const auto job = comm->launched.empty() ? nullptr : comm->launched.front();
        const bool stuck =
            job && job->dtype != ncclInt32 && nccl_setting("SIM_NCCL_FAIL") == "kernel";
        if (job && job->started && !stuck && comm->proxy_error == ncclSuccess) {
            guard.unlock();
            const bool finished = perform(comm, *job);
            guard.lock();
            if (finished)
                comm->launched.pop_front();
            job->finished = finished;
        } else {
            comm->wake.wait_until(guard, std::chrono::system_clock::now() +
                                             std::chrono::microseconds(job ? 100 : 20000));
        }
    }
}
