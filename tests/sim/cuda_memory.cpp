/* Simulated memory and copies. Device memory is a memfd, so that processes can share it. */
#include "cuda_state.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

namespace sim
{

const std::pair<const char *const, Region> *region_at(const void *address)
{
    const char *byte = static_cast<const char *>(address);
    auto after = state().regions.upper_bound(byte);
    if (after == state().regions.begin())
        return nullptr;
    const auto &found = *--after;
    return byte < found.first + found.second.bytes ? &found : nullptr;
}

static char *translate(const void *address, size_t bytes)
{
    const auto *found = region_at(address);
    if (!found)
        return static_cast<char *>(const_cast<void *>(address));
    const size_t offset = static_cast<const char *>(address) - found->first;
    if (offset + bytes > found->second.bytes)
        violation("an access runs past the end of an allocation");
    return found->second.backing + offset;
}

char *reach(const void *address, size_t bytes)
{
    const std::lock_guard guard(state().lock);
    return region_at(address) || state().pose == "thor" ? translate(address, bytes) : nullptr;
}

/* Adds a guard page, so that an access past the end faults. */
static size_t with_guard(size_t bytes)
{
    return bytes + sysconf(_SC_PAGESIZE);
}

static char *reserve(size_t bytes)
{
    return static_cast<char *>(
        mmap(nullptr, with_guard(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void *map_file(Region region)
{
    region.backing =
        static_cast<char *>(mmap(reserve(region.bytes), region.bytes, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_FIXED, region.fd, 0));
    char *address = region.kind == Region::PINNED ? region.backing : reserve(region.bytes);
    state().regions[address] = region;
    return address;
}

static cudaError_t allocate(void **address, size_t bytes, decltype(Region::kind) kind)
{
    const int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    if (bytes > size_t{8} << 30 || ftruncate(fd, static_cast<off_t>(bytes)) != 0) {
        close(fd);
        return cudaErrorMemoryAllocation;
    }
    *address = map_file({kind, bytes, nullptr, current_device(), fd});
    memset(translate(*address, bytes), 0xA5, std::min<size_t>(bytes, 1 << 20));
    return cudaSuccess;
}

static cudaError_t release(std::unique_lock<std::recursive_mutex> &guard, void *address,
                           decltype(Region::kind) kind)
{
    if (const cudaError_t error = drain(guard, nullptr))
        return error;
    const auto found = state().regions.find(static_cast<char *>(address));
    if (found == state().regions.end() || found->second.kind != kind)
        violation("memory is freed twice, or by the wrong call");
    const Region region = found->second;
    state().regions.erase(found);
    if (kind == Region::REGISTERED)
        return cudaSuccess;
    if (kind == Region::DEVICE && flock(region.fd, LOCK_EX | LOCK_NB) != 0)
        violation("memory is freed while another process has it open");
    munmap(region.backing, with_guard(region.bytes));
    if (address != region.backing)
        munmap(address, with_guard(region.bytes));
    flock(region.fd, LOCK_UN);
    close(region.fd);
    return cudaSuccess;
}

/* As in CUDA, a pageable source is read before the call returns, and a copy to pageable memory is
 * synchronous. */
static cudaError_t copy(std::unique_lock<std::recursive_mutex> &guard, void *to, const void *from,
                        size_t bytes, cudaStream_t stream)
{
    const char *source = translate(from, bytes);
    std::vector<char> staged;
    if (!region_at(from))
        staged.assign(source, source + bytes);
    const cudaError_t error = enqueue(stream, [=, staged = std::move(staged)] {
        memcpy(translate(to, bytes), staged.empty() ? source : staged.data(), bytes);
        return true;
    });
    return error || region_at(to) ? error : drain(guard, resolve(stream));
}

static bool is_on(const void *address, int device)
{
    const auto *found = region_at(address);
    return found && found->first != found->second.backing && found->second.device == device;
}

struct Handle {
    pid_t process;
    Region region;
};

} // namespace sim

using sim::Region;
using sim::state;

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    ENTER;
    return sim::allocate(devPtr, size, Region::DEVICE);
}

/* Pinning memory may wait until the whole device is idle. The simulator always waits. */
cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    ENTER;
    sim::drain(guard, nullptr);
    return sim::allocate(ptr, size, Region::PINNED);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned /* flags */)
{
    ENTER;
    sim::drain(guard, nullptr);
    if (sim::region_at(ptr))
        return cudaErrorHostMemoryAlreadyRegistered;
    char *address = static_cast<char *>(ptr);
    state().regions[address] = {Region::REGISTERED, size, address, sim::current_device(), -1};
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    ENTER;
    return sim::release(guard, devPtr, Region::DEVICE);
}

cudaError_t cudaFreeHost(void *ptr)
{
    ENTER;
    return sim::release(guard, ptr, Region::PINNED);
}

cudaError_t cudaHostUnregister(void *ptr)
{
    ENTER;
    return sim::release(guard, ptr, Region::REGISTERED);
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned /* flags */)
{
    ENTER;
    *pDevice = pHost;
    return sim::region_at(pHost) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
    ENTER;
    const auto *found = sim::region_at(ptr);
    *attributes = {};
    attributes->device = found ? found->second.device : cudaInvalidDeviceId;
    if (!found)
        return cudaSuccess;
    const bool on_host = found->first == found->second.backing;
    attributes->type = on_host ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void *>(ptr);
    attributes->hostPointer = on_host ? attributes->devicePointer : nullptr;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind /* kind */,
                            cudaStream_t stream)
{
    ENTER;
    return sim::copy(guard, dst, src, count, stream);
}

/* Only a copy to host memory is guaranteed to be complete when the call returns. */
cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind /* kind */)
{
    ENTER;
    const cudaError_t error = sim::copy(guard, dst, src, count, nullptr);
    return error || sim::is_on(dst, sim::current_device())
               ? error
               : sim::drain(guard, sim::resolve(nullptr));
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream)
{
    ENTER;
    if (!sim::is_on(dst, dstDevice) || !sim::is_on(src, srcDevice))
        return cudaErrorInvalidValue;
    return sim::copy(guard, dst, src, count, stream);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    ENTER;
    const auto found = state().regions.find(static_cast<char *>(devPtr));
    if (state().pose == "thor")
        return cudaErrorNotSupported;
    if (found == state().regions.end() || found->second.kind != Region::DEVICE)
        return cudaErrorInvalidValue;
    const sim::Handle made = {getpid(), found->second};
    memcpy(handle->reserved, &made, sizeof made);
    return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned /* flags */)
{
    ENTER;
    sim::Handle given;
    memcpy(&given, handle.reserved, sizeof given);
    if (given.process == getpid())
        return cudaErrorDeviceUninitialized;
    const std::string path =
        "/proc/" + std::to_string(given.process) + "/fd/" + std::to_string(given.region.fd);
    given.region.kind = Region::IMPORTED;
    given.region.fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (given.region.fd < 0)
        return cudaErrorInvalidValue;
    flock(given.region.fd, LOCK_SH);
    *devPtr = sim::map_file(given.region);
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    ENTER;
    return sim::release(guard, devPtr, Region::IMPORTED);
}
