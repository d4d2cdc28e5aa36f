/* NCCL's calls to socket(), accept(), send() and getnameinfo() pass through these hooks. They tell
 * NCCL's sockets from the application's, let a drill stop NCCL in the middle of a chunk, and keep
 * NCCL from waiting for a name server. The rest of the process calls the C library directly. */
#pragma once

#include "base/base.h"

/* Sockets with a higher descriptor are not recorded, and so are never touched. */
enum { MAX_NCCL_DESCRIPTORS = 16384 };

/* A socket that NCCL opened. It may have been closed since, and its descriptor used again. */
struct nccl_socket {
    uint64_t serial; /* counts NCCL's sockets from 1; 0 if it never had this descriptor */
    uint64_t inode;
    uint64_t thread; /* the thread that opened it; numbered from 1, and never reused */
    bool accepted;
};

/* `nccl_function` is any function of the NCCL library. The hooks stay for the life of the process.
 */
void hooks_install(const void *nccl_function);

uint64_t hooks_last_serial(void);
/* One more than the highest descriptor that NCCL has had. */
int hooks_descriptor_end(void);
struct nccl_socket hooks_socket_at(int fd);

/* Lets the connections that `thread` made send about this many more bytes, ending half way through
 * a chunk. From then on they seem full to NCCL, until they are released. */
void hooks_hold_sends_after(uint64_t thread, uint64_t bytes);
bool hooks_sends_are_held(void);
void hooks_release_sends(void);
