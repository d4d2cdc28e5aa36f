/* The simulated NCCL's sockets: its bootstrap, its channels, and the chunks that they carry. */
#include "nccl_state.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sstream>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

namespace
{

struct Peer {
    int rank, world, device, channels;
    size_t host;
    sockaddr_in ras;
    sockaddr_in listeners[MAX_CHANNELS];
};

bool is_listed(const std::string &list, const std::string &name)
{
    const bool whole = list.rfind('=', 0) == 0;
    std::istringstream entries(list.substr(whole));
    for (std::string entry; std::getline(entries, entry, ',');)
        if (whole ? name == entry : name.rfind(entry, 0) == 0)
            return true;
    return false;
}

/* Returns the interfaces that NCCL_SOCKET_IFNAME lists, in the system's order and not the
 * list's. */
std::vector<sockaddr_in> listed_interfaces()
{
    std::vector<sockaddr_in> found;
    ifaddrs *all = nullptr;
    getifaddrs(&all);
    for (const ifaddrs *at = all; at; at = at->ifa_next)
        if (at->ifa_addr && at->ifa_addr->sa_family == AF_INET &&
            is_listed(nccl_setting("NCCL_SOCKET_IFNAME"), at->ifa_name))
            memcpy(&found.emplace_back(), at->ifa_addr, sizeof(sockaddr_in));
    freeifaddrs(all);
    if (found.empty())
        nccl_warn("Bootstrap : no socket interface found");
    return found;
}

bool can_feed_all_interfaces(int device)
{
    cudaDeviceProp properties;
    std::string topology;
    std::getline(std::ifstream(nccl_setting("NCCL_TOPO_FILE")), topology);
    return cudaGetDeviceProperties(&properties, device) != cudaSuccess || !properties.integrated ||
           topology.find("link_width=\"16\"") != std::string::npos ||
           nccl_number("SIM_NCCL_VERSION", 0) >= 23000;
}

bool uses_plugin()
{
    return !nccl_setting("SIM_NCCL_PLUGIN").empty();
}

int listen_at(sockaddr_in *address)
{
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t length = sizeof *address;
    auto *generic = reinterpret_cast<sockaddr *>(address);
    if (bind(fd, generic, length) || listen(fd, 512) || getsockname(fd, generic, &length))
        sim::violation("the simulated NCCL cannot listen");
    return fd;
}

int connect_to(const sockaddr_in &address)
{
    const int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    const int fd = uses_plugin() ? static_cast<int>(syscall(SYS_socket, AF_INET, type, 0))
                                 : socket(AF_INET, type, 0);
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    (void)!connect(fd, reinterpret_cast<const sockaddr *>(&address), sizeof address);
    return fd;
}

/* Returns -1 after an abort. */
int accept_unless_aborted(const ncclComm *comm, int listener)
{
    pollfd waiting = {listener, POLLIN, 0};
    while (poll(&waiting, 1, 5) <= 0)
        if (comm->aborted)
            return -1;
    return uses_plugin() ? static_cast<int>(syscall(SYS_accept4, listener, nullptr, nullptr, 0))
                         : accept(listener, nullptr, nullptr);
}

void serve_root(int listener)
{
    std::vector<Peer> peers;
    std::vector<int> fds;
    do {
        Peer peer;
        fds.push_back(accept(listener, nullptr, nullptr));
        if (recv(fds.back(), &peer, sizeof peer, MSG_WAITALL) != sizeof peer)
            break;
        peers.resize(peer.world);
        peers[peer.rank] = peer;
    } while (fds.size() < peers.size());
    close(listener);
    for (const int fd : fds) {
        send(fd, peers.data(), peers.size() * sizeof(Peer), MSG_NOSIGNAL);
        close(fd);
    }
}

/* A chunk in one direction: a header, and then a body of whole 16-byte lines. */
struct Chunk {
    static constexpr size_t HEADER_BYTES = 4;

    int &fd;
    bool sends;
    std::vector<char> bytes;
    size_t done = 0;
    bool failed = false;

    Chunk(int &socket, bool sending, size_t body_bytes)
        : fd(socket), sends(sending), bytes(HEADER_BYTES + (body_bytes + 15) / 16 * 16)
    {
    }

    char *body()
    {
        return bytes.data() + HEADER_BYTES;
    }
};

void report_closed(ncclComm *comm, int fd)
{
    sockaddr_in peer = {};
    char name[NI_MAXHOST] = "";
    socklen_t length = sizeof peer;
    getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &length);
    getnameinfo(reinterpret_cast<sockaddr *>(&peer), length, name, sizeof name, nullptr, 0, 0);
    nccl_warn(std::string("socketProgress: Connection closed by remote peer ") + name);
    comm->proxy_error = ncclRemoteError;
}

void advance(ncclComm *comm, Chunk &chunk)
{
    const size_t end = chunk.done < Chunk::HEADER_BYTES ? Chunk::HEADER_BYTES : chunk.bytes.size();
    char *next = &chunk.bytes[chunk.done];
    const ssize_t moved = chunk.sends
                              ? send(chunk.fd, next, end - chunk.done, MSG_NOSIGNAL | MSG_DONTWAIT)
                              : recv(chunk.fd, next, end - chunk.done, MSG_DONTWAIT);
    chunk.failed = moved == 0 || (moved < 0 && errno != EAGAIN);
    if (chunk.failed)
        report_closed(comm, chunk.fd);
    chunk.done += std::max<ssize_t>(moved, 0);
}

/* Moves all chunks, and returns false after an error or an abort. With socket threads, a chunk
 * whose header has been transferred ignores an abort, as in NCCL. The abort closes the other
 * sockets meanwhile. */
bool transfer(ncclComm *comm, std::vector<Chunk> &chunks, bool has_socket_threads)
{
    for (std::vector<pollfd> fds(chunks.size());;) {
        const bool stops = comm->aborted || comm->proxy_error != ncclSuccess;
        bool any_under_way = false;
        for (size_t i = 0; i < chunks.size(); i++) {
            Chunk &chunk = chunks[i];
            const bool is_active =
                chunk.done < chunk.bytes.size() && !chunk.failed &&
                (!stops || (has_socket_threads && chunk.done >= Chunk::HEADER_BYTES));
            fds[i] = {is_active ? chunk.fd : -1,
                      static_cast<short>(chunk.sends ? POLLOUT : POLLIN)};
            any_under_way |= is_active;
            if (comm->aborted && has_socket_threads && !is_active && chunk.fd >= 0)
                close(std::exchange(chunk.fd, -1));
        }
        if (!any_under_way)
            return !stops;
        poll(fds.data(), fds.size(), 5);
        for (size_t i = 0; i < chunks.size(); i++)
            if (fds[i].revents)
                advance(comm, chunks[i]);
    }
}

bool transfer_raw(ncclComm *comm, int fd, bool sends, void *data, size_t bytes)
{
    std::vector<Chunk> one = {Chunk(fd, sends, 0)};
    one[0].bytes.assign(static_cast<char *>(data), static_cast<char *>(data) + bytes);
    const bool whole = transfer(comm, one, false);
    memcpy(data, one[0].bytes.data(), bytes);
    return whole;
}

/* Each network namespace stands for a host. */
size_t host_hash()
{
    char network[64] = "";
    (void)!readlink("/proc/self/ns/net", network, sizeof network - 1);
    const std::string host = nccl_setting("NCCL_HOSTID");
    return std::hash<std::string>()(host.empty() ? network : host);
}

void open_channels(ncclComm *comm, std::vector<sockaddr_in> interfaces, Peer &self)
{
    if (!can_feed_all_interfaces(comm->device))
        interfaces.resize(1);
    const int most = std::min<int>(nccl_number("NCCL_MAX_NCHANNELS", MAX_CHANNELS), MAX_CHANNELS);
    const int usual = 2 * static_cast<int>(interfaces.size());
    self.channels = std::min(std::max(usual, nccl_number("NCCL_MIN_NCHANNELS", 1)), most);
    comm->channels.resize(self.channels);
    for (int i = 0; i < self.channels; i++) {
        self.listeners[i] = interfaces[i % interfaces.size()];
        comm->channels[i].listener = listen_at(&self.listeners[i]);
    }
}

ncclResult_t exchange_addresses(ncclComm *comm, Peer &self, int ras_listener)
{
    std::vector<Peer> peers(comm->world);
    const int root = connect_to(comm->root);
    const bool met = transfer_raw(comm, root, true, &self, sizeof self) &&
                     transfer_raw(comm, root, false, peers.data(), peers.size() * sizeof self);
    close(root);
    if (!met)
        return ncclRemoteError;
    for (const Peer &peer : peers) {
        if (peer.rank != self.rank && peer.host == self.host && peer.device == self.device) {
            nccl_warn("Duplicate GPU detected");
            return ncclInvalidUsage;
        }
        for (; static_cast<int>(comm->channels.size()) > peer.channels; comm->channels.pop_back())
            close(comm->channels.back().listener);
    }
    const Peer &right = peers[(comm->rank + 1) % comm->world];
    for (size_t i = 0; i < comm->channels.size(); i++)
        comm->channels[i].right_address = right.listeners[i];
    comm->ras_out = connect_to(right.ras);
    comm->ras_in = accept_unless_aborted(comm, ras_listener);
    return comm->ras_in < 0 ? ncclRemoteError : ncclSuccess;
}

} // namespace

bool nccl_open_root(sockaddr_in *address)
{
    const std::vector<sockaddr_in> interfaces = listed_interfaces();
    if (interfaces.empty())
        return false;
    *address = interfaces[0];
    std::thread(serve_root, listen_at(address)).detach();
    return true;
}

void nccl_bootstrap(ncclComm *comm)
{
    const std::vector<sockaddr_in> interfaces = listed_interfaces();
    if (interfaces.empty()) {
        comm->state = ncclSystemError;
        return;
    }
    Peer self = {comm->rank, comm->world, comm->device, 0, host_hash(), interfaces[0]};
    open_channels(comm, interfaces, self);
    const int ras_listener = listen_at(&self.ras);
    comm->state = exchange_addresses(comm, self, ras_listener);
    close(ras_listener);

    for (std::unique_lock guard(comm->lock); !comm->aborted;) {
        char words[128] = "";
        for (const int fd : {comm->ras_in, comm->ras_out}) {
            send(fd, words, sizeof words / 2, MSG_NOSIGNAL | MSG_DONTWAIT);
            recv(fd, words, sizeof words, MSG_DONTWAIT);
        }
        comm->wake.wait_until(guard,
                              std::chrono::system_clock::now() + std::chrono::milliseconds(50),
                              [&] { return comm->aborted.load(); });
    }
}

bool nccl_connect_channels(ncclComm *comm)
{
    char greeting[12] = "";
    for (Channel &channel : comm->channels) {
        channel.right = connect_to(channel.right_address);
        if (!transfer_raw(comm, channel.right, true, greeting, sizeof greeting))
            return false;
    }
    while (nccl_setting("SIM_NCCL_FAIL") == "connect" && !comm->aborted)
        usleep(5000);
    for (Channel &channel : comm->channels) {
        channel.left = accept_unless_aborted(comm, channel.listener);
        if (channel.left < 0 || !transfer_raw(comm, channel.left, false, greeting, sizeof greeting))
            return false;
    }
    return true;
}

bool nccl_exchange(ncclComm *comm, const void *out, size_t out_bytes, void *in, size_t in_bytes)
{
    const size_t count = comm->channels.size();
    std::vector<Chunk> chunks;
    for (size_t i = 0; i < count; i++) {
        const size_t start = out_bytes * i / count;
        const size_t bytes = out_bytes * (i + 1) / count - start;
        chunks.emplace_back(comm->channels[i].right, true, bytes);
        std::copy_n(static_cast<const char *>(out) + start, bytes, chunks.back().body());
        chunks.emplace_back(comm->channels[i].left, false,
                            in_bytes * (i + 1) / count - in_bytes * i / count);
    }
    for (Chunk &chunk : chunks)
        chunk.done = (chunk.sends ? out_bytes : in_bytes) > 0 ? 0 : chunk.bytes.size();
    if (!transfer(comm, chunks, nccl_number("NCCL_SOCKET_NTHREADS", 0) > 0))
        return false;
    for (size_t i = 0; i < count; i++) {
        const size_t start = in_bytes * i / count;
        std::copy_n(chunks[2 * i + 1].body(), in_bytes * (i + 1) / count - start,
                    static_cast<char *>(in) + start);
    }
    return true;
}

void nccl_close_sockets(ncclComm *comm)
{
    std::vector<int> fds = {comm->ras_in, comm->ras_out};
    for (const Channel &channel : comm->channels)
        fds.insert(fds.end(), {channel.listener, channel.left, channel.right});
    for (const int fd : fds)
        if (fd >= 0)
            close(fd);
}
