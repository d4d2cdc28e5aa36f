/* The state that the files of the simulated CUDA runtime share. */
#pragma once

#include "simulator.h"

#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <string>

struct CUstream_st {
    int device = 0;
    std::deque<sim::Operation> queue;
};

namespace sim
{

/* An allocation, stored under the address that the application sees. For device memory that address
 * faults on the host, and the bytes are really at `backing`. */
struct Region {
    enum { DEVICE, IMPORTED, PINNED, REGISTERED } kind;
    size_t bytes;
    char *backing;
    int device;
    int fd;
};

struct State {
    State();

    std::recursive_mutex lock;
    std::string pose;
    int devices;
    std::mt19937_64 random;
    std::string failing_function;
    long calls_until_failure = 0;
    long operations_left;
    cudaError_t sticky_error = cudaSuccess;
    std::map<std::string, size_t, std::less<>> calls;
    std::set<int> contexts; /* the devices that have a context */
    std::set<const void *> loaded_kernels;
    std::map<int, CUstream_st> default_streams;
    std::vector<CUstream_st *> streams;
    std::set<CUevent_st *> events;
    std::map<const char *, Region> regions;
};

State &state();
int current_device();

/* Counts a call, and returns the error with which it must fail, or cudaSuccess. */
cudaError_t begin_call(const char *function);

/* Every function of the runtime starts with one of these two macros. */
#define ENTER_WITHOUT_CONTEXT                                  \
    std::unique_lock guard(sim::state().lock);                 \
    if (const cudaError_t refused = sim::begin_call(__func__)) \
    return refused

#define ENTER              \
    ENTER_WITHOUT_CONTEXT; \
    sim::use_context()

/* Maps null to the default stream. Returns null for a stream that does not exist. */
CUstream_st *resolve(cudaStream_t stream);
/* Runs until `stream` is empty, or until all streams are empty if `stream` is null. */
cudaError_t drain(std::unique_lock<std::recursive_mutex> &guard, CUstream_st *stream);
const std::pair<const char *const, Region> *region_at(const void *address);

} // namespace sim
