/* A strict simulation of the CUDA runtime, behind CUDA's own headers. It is set up by variables:
 *
 *   SIM_CUDA_POSE     thor (the default), discrete, or none for a machine with no driver
 *   SIM_CUDA_DEVICES  how many GPUs there are
 *   SIM_CUDA_SEED     decides the order in which streams run
 *   SIM_CUDA_FAIL     NAME:N makes the Nth call of that function fail; NAME may be "any"
 *   SIM_CUDA_STUCK    streams stop for good after this many operations
 *   SIM_CUDA_CALLS    a file to which each process adds "PID FUNCTION COUNT" lines as it exits
 *
 * Use that CUDA leaves undefined ends the process with a message. */
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <vector>

namespace sim
{

/* As any call that needs a context does, makes one on GPU 0 if the thread has none. */
void use_context();

/* Called, under the runtime's lock, whenever its stream is given a turn, until it returns true. */
using Operation = std::function<bool()>;

cudaError_t enqueue(cudaStream_t stream, Operation operation);

/* Where a GPU's accesses to `bytes` at `address` really go; null if it cannot reach them. */
char *reach(const void *address, size_t bytes);

/* Runs `thread` once for each thread of a block, and these let them wait for each other. The last
 * gives every lane's `value`. */
void run_cooperating(const std::function<void()> &thread);
void await_block();
const unsigned *share_in_warp(unsigned mask, unsigned value);

/* `arguments` is the kernel's one parameter, and `thread` runs the kernel once with a copy of it.
 */
cudaError_t launch(std::function<void(const void *)> thread, dim3 grid, dim3 block,
                   std::vector<char> arguments, bool cooperates, cudaStream_t stream);

[[noreturn]] void violation(const char *what);

/* Only one kernel runs at a time. */
extern uint3 block_index, thread_index, grid_size, block_size;

} // namespace sim
