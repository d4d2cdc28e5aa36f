/* A strict simulation of the CUDA runtime, behind CUDA's own headers. These variables configure it:
 *
 *   SIM_CUDA_POSE     thor (the default), discrete, or none for a machine with no driver
 *   SIM_CUDA_DEVICES  how many GPUs there are
 *   SIM_CUDA_SEED     decides the order in which streams run
 *   SIM_CUDA_FAIL     NAME:N makes the Nth call of that function fail; NAME may be "any"
 *   SIM_CUDA_STUCK    streams stop forever after this many operations
 *   SIM_CUDA_CALLS    a file to which each process adds "PID FUNCTION COUNT" lines as it exits
 *
 * Any use for which CUDA's behaviour is undefined aborts the process with a message. */
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <vector>

namespace sim
{

/* Creates a context on GPU 0 if the thread has none, as most calls of the real runtime do. */
void use_context();

/* Work on a stream. It is called with the runtime's lock held, on each of the stream's turns, until
 * it returns true. */
using Operation = std::function<bool()>;

cudaError_t enqueue(cudaStream_t stream, Operation operation);

/* Returns the host memory behind `bytes` at `address`, or null if the GPU cannot access them. */
char *reach(const void *address, size_t bytes);

/* Runs `thread` once for each thread of a block, as fibres that can wait for each other. */
void run_cooperating(const std::function<void()> &thread);
/* Implements __syncthreads(). */
void await_block();
/* Waits for the warp, and returns the `value` of each of its 32 threads. */
const unsigned *share_in_warp(unsigned mask, unsigned value);

/* Queues a kernel. `arguments` holds the bytes of its one parameter, and `thread` runs one GPU
 * thread with those bytes. A kernel that uses barriers needs `cooperates`. */
cudaError_t launch(std::function<void(const void *)> thread, dim3 grid, dim3 block,
                   std::vector<char> arguments, bool cooperates, cudaStream_t stream);

/* Reports a misuse of CUDA or NCCL, and aborts. */
[[noreturn]] void violation(const char *what);

/* These can be global, because only one kernel runs at a time. */
extern uint3 block_index, thread_index, grid_size, block_size;

} // namespace sim
