/* What the parts of the simulated runtime share. */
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

/* Device memory faults at `address`, the key under which it is kept; its bytes are at `backing`. */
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
    std::string failing;
    long calls_until_failure = 0;
    long operations_left;
    cudaError_t sticky = cudaSuccess;
    std::map<std::string, size_t, std::less<>> calls;
    std::set<int> contexts; /* the devices that have one */
    std::set<const void *> loaded_kernels;
    std::map<int, CUstream_st> default_streams;
    std::vector<CUstream_st *> streams;
    std::set<CUevent_st *> events;
    std::map<const char *, Region> regions;
};

State &state();
int current_device();

/* Whether the call goes ahead. */
cudaError_t admit(const char *function);

#define ENTER_WITHOUT_CONTEXT                             \
    std::unique_lock guard(sim::state().lock);            \
    if (const cudaError_t refused = sim::admit(__func__)) \
    return refused

#define ENTER              \
    ENTER_WITHOUT_CONTEXT; \
    sim::use_context()

/* Null for a stream that does not exist. */
CUstream_st *resolve(cudaStream_t stream);
/* Runs one stream, or with null all of them, until it is empty. */
cudaError_t drain(std::unique_lock<std::recursive_mutex> &guard, CUstream_st *stream);
const std::pair<const char *const, Region> *region_at(const void *address);

} // namespace sim
