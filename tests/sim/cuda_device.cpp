/* The simulated GPUs, their contexts, and injected errors. */
#include "cuda_state.h"
#include "inspection.h"

#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <fstream>
#include <unistd.h>

struct CUctx_st {
    int device;
};

namespace sim
{

static std::string setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static void write_calls()
{
    const std::lock_guard guard(state().lock);
    std::string lines;
    for (const auto &[function, count] : state().calls)
        lines += std::to_string(getpid()) + " " + function + " " + std::to_string(count) + "\n";
    std::ofstream(setting("SIM_CUDA_CALLS", ""), std::ios::app) << lines;
}

State::State()
    : pose(setting("SIM_CUDA_POSE", "thor")), devices(std::stoi(setting("SIM_CUDA_DEVICES", "1"))),
      random(std::stoull(setting("SIM_CUDA_SEED", "1"))),
      failing_function(setting("SIM_CUDA_FAIL", ":0")),
      operations_left(std::stol(setting("SIM_CUDA_STUCK", "-1")))
{
    calls_until_failure = std::stol(failing_function.substr(failing_function.find(':') + 1));
    failing_function.resize(failing_function.find(':'));
    for (int device = 0; device < devices; device++) {
        default_streams[device].device = device;
        streams.push_back(&default_streams[device]);
    }
    if (getenv("SIM_CUDA_CALLS") && atexit(write_calls) != 0)
        violation("the calls cannot be counted");
}

State &state()
{
    static auto *const instance = new State;
    return *instance;
}

/* The driver's context stack. The bottom entry is null until the thread has its own context. */
static thread_local CUcontext context_stack[8];
static thread_local size_t top;

static void make_current(int device)
{
    static CUctx_st contexts[16];
    contexts[device].device = device;
    context_stack[top] = &contexts[device];
    state().contexts.insert(device);
}

int current_device()
{
    const std::lock_guard guard(state().lock);
    return context_stack[top] ? context_stack[top]->device : 0;
}

void use_context()
{
    const std::lock_guard guard(state().lock);
    if (!context_stack[top])
        make_current(0);
}

static CUresult get_context(CUcontext *context)
{
    *context = context_stack[top];
    return CUDA_SUCCESS;
}

static CUresult push_context(CUcontext context)
{
    if (!context || top + 1 == std::size(context_stack))
        violation("contexts are pushed and never popped");
    context_stack[++top] = context;
    return CUDA_SUCCESS;
}

static CUresult pop_context(CUcontext *context)
{
    if (top == 0)
        violation("a context is popped that was never pushed");
    *context = context_stack[top--];
    return CUDA_SUCCESS;
}

void violation(const char *what)
{
    fprintf(stderr, "simulator: %s\n", what);
    abort();
}

/* An injected allocation or IPC error leaves the context usable. Any other error is sticky. */
cudaError_t begin_call(const char *function)
{
    State &all = state();
    all.calls[function]++;
    if (all.pose == "none")
        return cudaErrorInsufficientDriver;
    if ((all.failing_function != function && all.failing_function != "any") ||
        --all.calls_until_failure != 0)
        return all.sticky_error;
    fprintf(stderr, "simulator: failing %s\n", function);
    if (strstr(function, "Malloc") || strstr(function, "HostRegister"))
        return cudaErrorMemoryAllocation;
    return strstr(function, "Ipc") ? cudaErrorNotSupported
                                   : all.sticky_error = cudaErrorLaunchFailure;
}

} // namespace sim

using sim::state;

size_t sim_cuda_calls(const char *function)
{
    const std::lock_guard guard(state().lock);
    size_t total = 0;
    for (const auto &[name, count] : state().calls)
        total += !function || name == function ? count : 0;
    return total;
}

bool sim_cuda_has_context(int device)
{
    const std::lock_guard guard(state().lock);
    return state().contexts.count(device) > 0;
}

size_t sim_cuda_live_objects()
{
    const std::lock_guard guard(state().lock);
    return state().streams.size() - state().devices + state().events.size() +
           state().regions.size();
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorNotSupported: return "operation not supported";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    default: return "invalid argument";
    }
}

cudaError_t cudaGetDeviceCount(int *count)
{
    ENTER_WITHOUT_CONTEXT;
    *count = state().devices;
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    ENTER_WITHOUT_CONTEXT;
    *driverVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    ENTER_WITHOUT_CONTEXT;
    *device = sim::current_device();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    ENTER_WITHOUT_CONTEXT;
    if (device < 0 || device >= state().devices)
        return cudaErrorInvalidDevice;
    sim::make_current(device);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    ENTER_WITHOUT_CONTEXT;
    const bool thor = state().pose == "thor";
    *prop = {};
    snprintf(prop->name, sizeof prop->name, "simulated %s", thor ? "Thor" : "discrete GPU");
    prop->major = thor ? 11 : 9;
    prop->integrated = prop->pageableMemoryAccess = thor;
    prop->pciBusID = device + 1;
    prop->uuid.bytes[0] = static_cast<char>(device + 1);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int /* device */)
{
    ENTER_WITHOUT_CONTEXT;
    if (attr != cudaDevAttrKernelExecTimeout)
        sim::violation("this device attribute is not simulated");
    *value = state().pose == "thor";
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned /* cudaVersion */,
                                             unsigned long long /* flags */,
                                             cudaDriverEntryPointQueryResult * /* driverStatus */)
{
    ENTER_WITHOUT_CONTEXT;
    const std::string name = symbol;
    *funcPtr = name == "cuCtxGetCurrent"    ? reinterpret_cast<void *>(sim::get_context)
               : name == "cuCtxPushCurrent" ? reinterpret_cast<void *>(sim::push_context)
               : name == "cuCtxPopCurrent"  ? reinterpret_cast<void *>(sim::pop_context)
                                            : nullptr;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    ENTER;
    *free = *total = size_t{8} << 30;
    return cudaSuccess;
}

/* The first call for a kernel loads the kernel, which waits until the whole device is idle. */
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func)
{
    ENTER;
    *attr = {};
    if (!func)
        return cudaErrorInvalidDeviceFunction;
    return state().loaded_kernels.insert(func).second ? sim::drain(guard, nullptr) : cudaSuccess;
}
