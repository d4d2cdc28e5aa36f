#include "lib/engine/nccl/hooks.h"

#include "base/thread.h"
#include "lib/engine/nccl/imports.h"

#include <errno.h>
#include <netdb.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* A shorter send is a greeting or the header of a chunk, and is never cut in half. */
enum { SMALLEST_CHUNK_BYTES = 16 };

/* A held send sleeps this long, because NCCL would otherwise spin. */
#define HELD_SEND_SLEEP_NS (200 * US)

static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    uint64_t last_serial;
    uint64_t last_thread;
    int descriptor_end;
    struct nccl_socket by_descriptor[MAX_NCCL_DESCRIPTORS];
} sockets;

static struct {
    atomic_uint_fast64_t thread; /* 0 outside a drill */
    atomic_int_fast64_t bytes_left;
    atomic_bool is_holding;
} hold;

static int record(int fd, bool accepted)
{
    static _Thread_local uint64_t thread;
    struct stat file;
    if (fd < 0 || fd >= MAX_NCCL_DESCRIPTORS || fstat(fd, &file) < 0)
        return fd;
    pthread_mutex_lock(&sockets_lock);
    if (!thread)
        thread = ++sockets.last_thread;
    sockets.by_descriptor[fd] =
        (struct nccl_socket){++sockets.last_serial, file.st_ino, thread, accepted};
    if (fd >= sockets.descriptor_end)
        sockets.descriptor_end = fd + 1;
    pthread_mutex_unlock(&sockets_lock);
    return fd;
}

static int hooked_socket(int domain, int type, int protocol)
{
    return record(socket(domain, type, protocol), false);
}

static int hooked_accept(int listener, struct sockaddr *address, socklen_t *length)
{
    return record(accept(listener, address, length), true);
}

static int hooked_accept4(int listener, struct sockaddr *address, socklen_t *length, int flags)
{
    return record(accept4(listener, address, length, flags), true);
}

static ssize_t send_until_held(int fd, const void *data, size_t bytes, int flags)
{
    if (atomic_load(&hold.is_holding)) {
        poll_for(NULL, 0, HELD_SEND_SLEEP_NS);
        errno = EAGAIN;
        return -1;
    }
    const bool is_last =
        bytes >= SMALLEST_CHUNK_BYTES && (int64_t)bytes > atomic_load(&hold.bytes_left);
    const ssize_t sent = send(fd, data, is_last ? bytes / 2 : bytes, flags);
    if (sent > 0) {
        atomic_fetch_sub(&hold.bytes_left, sent);
        if (is_last)
            atomic_store(&hold.is_holding, true);
    }
    return sent;
}

/* NCCL sends data only on connections that it dialled. */
static ssize_t hooked_send(int fd, const void *data, size_t bytes, int flags)
{
    const uint64_t thread = atomic_load(&hold.thread);
    if (thread) {
        const struct nccl_socket socket = hooks_socket_at(fd);
        if (socket.thread == thread && !socket.accepted)
            return send_until_held(fd, data, bytes, flags);
    }
    return send(fd, data, bytes, flags);
}

/* When a peer closes a socket, NCCL looks up the peer's name for its message, on a thread that
 * ncclCommAbort waits for. With a dead name server that takes ten seconds or more. */
static int hooked_getnameinfo(const struct sockaddr *address, socklen_t length, char *host,
                              socklen_t host_bytes, char *service, socklen_t service_bytes,
                              int flags)
{
    return getnameinfo(address, length, host, host_bytes, service, service_bytes,
                       flags | NI_NUMERICHOST);
}

void hooks_install(const void *nccl_function)
{
    static const struct import hooks[] = {{"socket", (void (*)(void))hooked_socket},
                                          {"accept", (void (*)(void))hooked_accept},
                                          {"accept4", (void (*)(void))hooked_accept4},
                                          {"send", (void (*)(void))hooked_send},
                                          {"getnameinfo", (void (*)(void))hooked_getnameinfo}};
    pthread_mutex_lock(&sockets_lock);
    imports_replace(nccl_function, hooks, LENGTH(hooks));
    pthread_mutex_unlock(&sockets_lock);
}

uint64_t hooks_last_serial(void)
{
    pthread_mutex_lock(&sockets_lock);
    const uint64_t serial = sockets.last_serial;
    pthread_mutex_unlock(&sockets_lock);
    return serial;
}

int hooks_descriptor_end(void)
{
    pthread_mutex_lock(&sockets_lock);
    const int end = sockets.descriptor_end;
    pthread_mutex_unlock(&sockets_lock);
    return end;
}

struct nccl_socket hooks_socket_at(int fd)
{
    struct nccl_socket socket = {0};
    pthread_mutex_lock(&sockets_lock);
    if (fd >= 0 && fd < sockets.descriptor_end)
        socket = sockets.by_descriptor[fd];
    pthread_mutex_unlock(&sockets_lock);
    return socket;
}

void hooks_hold_sends_after(uint64_t thread, uint64_t bytes)
{
    atomic_store(&hold.bytes_left, (int64_t)bytes);
    atomic_store(&hold.is_holding, false);
    atomic_store(&hold.thread, thread);
}

bool hooks_sends_are_held(void)
{
    return atomic_load(&hold.is_holding);
}

void hooks_release_sends(void)
{
    atomic_store(&hold.thread, 0);
}
