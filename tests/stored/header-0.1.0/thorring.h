/* thorring: all-reduce for a few GPU hosts joined by TCP. docs/library.md is the guide.
 *
 * Every rank makes the same collective calls in the same order. The library never prints, exits or
 * aborts: a call returns a status, and thorring_last_error() explains it. */
#ifndef THORRING_H
#define THORRING_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define THORRING_VERSION "0.1.0"
#define THORRING_MAX_RANKS 256
#define THORRING_MAX_LANES 16
#define THORRING_API __attribute__((visibility("default")))

#define THORRING_STATUSES(X)                \
    X(OK, "ok")                             \
    X(IN_PROGRESS, "in progress")           \
    X(INVALID_ARGUMENT, "invalid argument") \
    X(UNAVAILABLE, "unavailable")           \
    X(NO_MEMORY, "out of memory")           \
    X(SYSTEM_ERROR, "system error")         \
    X(CUDA_ERROR, "CUDA error")             \
    X(NCCL_ERROR, "NCCL error")             \
    X(DENIED, "wrong secret")               \
    X(MISMATCH, "ranks disagree")           \
    X(PROTOCOL_ERROR, "protocol error")     \
    X(PEER_LOST, "peer lost")               \
    X(TIMEOUT, "timed out")                 \
    X(ABORTED, "aborted")                   \
    X(BUFFERS_IN_USE, "failed, and the GPU may still use the call's buffers")

typedef enum {
#define THORRING_ENUMERATOR(name, text) THORRING_##name,
    THORRING_STATUSES(THORRING_ENUMERATOR)
#undef THORRING_ENUMERATOR
} thorring_status;

typedef enum { THORRING_BF16, THORRING_F16, THORRING_F32, THORRING_I32 } thorring_dtype;
typedef enum { THORRING_SUM, THORRING_AVG, THORRING_MIN, THORRING_MAX } thorring_op;

typedef enum {
    THORRING_ENGINE_RING,
    THORRING_ENGINE_NCCL,
    THORRING_ENGINE_NCCL_TUNED, /* with socket threads and, on a Jetson, a topology file */
    THORRING_ENGINE_DIRECT,     /* each chunk goes straight to its owner, and is rounded once */
    THORRING_ENGINE_STAR,       /* the same, with rank 0 owning everything */
    THORRING_ENGINE_AUTO /* one of ring, direct and star for each call; its bits may be either's */
} thorring_engine;

/* Lossless, for our own engines. AUTO compresses while that is faster. */
typedef enum {
    THORRING_COMPRESS_OFF,
    THORRING_COMPRESS_ON,
    THORRING_COMPRESS_AUTO
} thorring_compress;

typedef enum { THORRING_DEVICE_AUTO, THORRING_DEVICE_CUDA, THORRING_DEVICE_CPU } thorring_device;

/* How bytes reach the GPU. */
typedef enum {
    THORRING_PATH_AUTO,
    THORRING_PATH_COHERENT, /* sockets and kernels share host memory */
    THORRING_PATH_PEER,     /* GPU-to-GPU copies between ranks on one host */
    THORRING_PATH_STAGED    /* copies through pinned host memory */
} thorring_path;

/* docs/failures.md explains each. */
typedef enum {
    THORRING_FAILURE_NONE,
    THORRING_FAILURE_UNKNOWN,
    THORRING_FAILURE_ABORTED,
    THORRING_FAILURE_DIED,
    THORRING_FAILURE_UNRESPONSIVE,
    THORRING_FAILURE_STALLED,
    THORRING_FAILURE_ABSENT,
    THORRING_FAILURE_LINK,
    THORRING_FAILURE_MISMATCH,
    THORRING_FAILURE_EXCLUDED /* this rank lost the others, and accuses nobody */
} thorring_failure;

typedef struct {
    uint64_t call;       /* the last that it entered */
    int exchanges_done;  /* whole chunks received; -1 for NCCL */
    int waiting_for;     /* a rank, or -1 */
    thorring_status saw; /* an error that it met itself, in a socket, NCCL or CUDA */
} thorring_rank_state;

/* The one account of a failure that all survivors share. The library owns it, and later versions
 * may add fields. */
typedef struct {
    thorring_failure kind;
    int agreed; /* a majority fixed it; otherwise it is only what this rank saw */
    int culprit_count;
    int culprits[THORRING_MAX_RANKS];
    int link_from, link_to; /* -1 unless a link is at fault */
    uint64_t call;          /* that failed, counting the communicator's creation as 1; 0 for none */
    uint64_t known_ns;      /* when this rank knew, on CLOCK_MONOTONIC */
    uint64_t abort_ns;      /* how long ncclCommAbort and the GPU then took to stop */
    int world;              /* how many `ranks` there are: 0 if they had not yet met */
    thorring_rank_state ranks[THORRING_MAX_RANKS]; /* as last known */
    char message[1024];
} thorring_verdict;

typedef struct thorring_comm thorring_comm;
typedef uint64_t thorring_request;

/* Start from THORRING_CONFIG_INITIALIZER. A field left at zero takes its default. */
typedef struct {
    size_t struct_bytes;
    int rank;
    int world;
    /* "HOST:PORT", where rank 0 listens. HOST may be a comma list of that host's addresses. */
    const char *rendezvous;
    /* Default: THORRING_SECRET, or the contents of the file named by THORRING_SECRET_FILE. */
    const char *secret;
    /* "auto", or a comma list of interface names, globs and addresses. */
    const char *lanes;
    /* What messages call this host. Default: its host name. */
    const char *host;
    thorring_engine engine;
    thorring_device device; /* CUDA means the calling thread's current device */
    thorring_path path;
    uint32_t sockets_per_lane;   /* 2 */
    uint64_t segment_bytes;      /* the largest piece that travels as a unit; 1 MiB */
    uint64_t timeout_ms;         /* a silent rank, or a call that moves no bytes; 10 s */
    uint64_t arrival_timeout_ms; /* a live rank that does not enter a call; 10 min */
    uint64_t abort_timeout_ms;   /* the GPU or NCCL stopping after a failure; 5 s */
    uint64_t join_timeout_ms;    /* all ranks arriving at the start; 60 s */
    /* Called on rank 0 once it listens. With port 0 in `rendezvous` the system picks one, and this
     * is how the other ranks' `rendezvous` is learnt. */
    void (*on_listening)(const char *rendezvous, void *context);
    void *context;
    /* Called on a thread of the library as soon as there is a verdict, in a call or not. It must
     * not call the library. */
    void (*on_verdict)(const thorring_verdict *verdict, void *context);
    /* Our engines pace each lane to this many bits a second, in and out. NCCL cannot, and refuses.
     */
    uint64_t link_rate_bps;
    thorring_compress compress;
} thorring_config;

// clang-format off
#define THORRING_CONFIG_INITIALIZER                                                   \
    {sizeof(thorring_config), 0, 1, NULL, NULL, NULL, NULL, THORRING_ENGINE_RING,     \
     THORRING_DEVICE_AUTO, THORRING_PATH_AUTO, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL, 0,   \
     THORRING_COMPRESS_OFF}
// clang-format on

/* What a communicator settled on. The library owns it, and later versions may add fields. */
typedef struct {
    int rank;
    int world;
    const char *host;
    thorring_device device;
    thorring_path path; /* AUTO where none applies: the CPU device, and NCCL */
    const char *gpu;    /* its name, or "" */
    int nccl_version;   /* 0 for our engines */
    int lane_count;
    uint64_t memory_bytes; /* free for thorring_alloc() when the communicator was made */
    int memory_sharers;    /* ranks, this one included, that draw on that memory */
    const char *notes;     /* choices and warnings worth showing to a person, one a line */
    int first_rank;        /* before any thorring_comm_shrink() */
} thorring_info;

/* One way out of this rank: a network interface, or "peer" for GPU-to-GPU copies. */
typedef struct {
    const char *name;
    uint64_t speed_bps; /* 0 if unknown */
    int chosen;         /* 0 for one that only receives, or that NCCL was not pointed at */
    int receives;       /* another rank sends to it */
} thorring_lane;

/* Where the time went in one all-reduce or broadcast. Instants are on CLOCK_MONOTONIC. The library
 * owns it, and later versions may add fields. */
typedef struct {
    uint64_t entered_ns; /* 0 if it never was */
    uint64_t ended_ns;   /* 0 if it failed */
    uint64_t copy_ns;    /* for which the device had a copy in hand; 0 for NCCL */
    uint64_t add_ns;     /* and a reduction */
    /* The link to the right is looked at 20 times a second, and is busy if data is queueing for it.
     */
    uint32_t link_looks;
    uint32_t link_busy_looks;
    int exchanges; /* of the ring, that ended; 0 for other engines */
    uint64_t exchange_end_ns[2 * THORRING_MAX_RANKS];
    thorring_engine engine; /* that ran it: never AUTO */
    int compressed;
    double share;       /* of the elements, that this rank finished; 0 for NCCL */
    const char *reason; /* why AUTO chose that engine, or NULL; a constant */
} thorring_timing;

THORRING_API const char *thorring_version(void);
THORRING_API const char *thorring_status_string(thorring_status status);
/* Why this thread's last failed call failed. */
THORRING_API const char *thorring_last_error(void);
/* The same as data. Its kind is THORRING_FAILURE_NONE if the cause was not the job's, such as an
 * invalid argument. */
THORRING_API const thorring_verdict *thorring_last_verdict(void);
/* 0 for an unknown type. */
THORRING_API size_t thorring_dtype_bytes(thorring_dtype dtype);
/* The names are those of the command line; NULL past the last value. */
THORRING_API const char *thorring_dtype_name(thorring_dtype dtype);
THORRING_API const char *thorring_op_name(thorring_op op);
THORRING_API const char *thorring_engine_name(thorring_engine engine);
THORRING_API const char *thorring_device_name(thorring_device device);
THORRING_API const char *thorring_path_name(thorring_path path);
THORRING_API const char *thorring_compress_name(thorring_compress compress);
THORRING_API const char *thorring_failure_name(thorring_failure kind);

/* Collective. A rank that cannot start makes the call fail on all of them, with its reason. */
THORRING_API thorring_status thorring_comm_create(const thorring_config *config,
                                                  thorring_comm **comm);
/* Ends every call on every rank with THORRING_ABORTED. Safe from any thread, and unlike
 * ncclCommAbort it frees nothing: destroy the communicator afterwards. `reason` may be NULL. It
 * returns once there is a verdict, which is then this thread's last. */
THORRING_API void thorring_comm_abort(thorring_comm *comm, const char *reason);
/* Collective among the survivors of a failure, who keep their order and are numbered from 0. It
 * leaves out the culprits, the start of a failed link, and ranks that fail meanwhile. It fails on
 * those, and wherever no majority of the first world is left. What thorring_alloc() gave out passes
 * to `smaller`; `failed` is still to be destroyed. CUDA means the calling thread's device again. */
THORRING_API thorring_status thorring_comm_shrink(thorring_comm *failed, thorring_comm **smaller);
/* Waits until every rank has finished this one's calls, or for a verdict, then frees the
 * communicator and what thorring_alloc() gave out. */
THORRING_API thorring_status thorring_comm_destroy(thorring_comm *comm);

THORRING_API const thorring_info *thorring_comm_info(const thorring_comm *comm);
/* NULL past the last lane. */
THORRING_API const thorring_lane *thorring_comm_lane(const thorring_comm *comm, int lane);
/* Payload sent on a lane so far, after any compression. Safe from any thread. */
THORRING_API uint64_t thorring_comm_sent_bytes(thorring_comm *comm, int lane);
/* Whole chunks sent so far; 0 for NCCL. */
THORRING_API uint64_t thorring_comm_sent_chunks(thorring_comm *comm);

/* Of the last all-reduce or broadcast. Read it while no call is in flight. */
THORRING_API const thorring_timing *thorring_comm_timing(const thorring_comm *comm);

/* The fastest kind of memory for this communicator: host memory on the CPU device and the coherent
 * path, device memory otherwise. */
THORRING_API thorring_status thorring_alloc(thorring_comm *comm, uint64_t bytes, void **memory);
THORRING_API thorring_status thorring_free(thorring_comm *comm, void *memory);

/* Buffers are host or device memory at any alignment; `input == output` works in place. The call
 * begins once the work already queued on `stream` (a cudaStream_t) is done, and returns when the
 * result is complete. */
THORRING_API thorring_status thorring_all_reduce(const void *input, void *output, uint64_t count,
                                                 thorring_dtype dtype, thorring_op op,
                                                 thorring_comm *comm, void *stream);
/* The same, in the background. Calls run in the order made. With 256 in flight, this waits for the
 * oldest. */
THORRING_API thorring_status thorring_all_reduce_start(const void *input, void *output,
                                                       uint64_t count, thorring_dtype dtype,
                                                       thorring_op op, thorring_comm *comm,
                                                       void *stream, thorring_request *request);
/* A request's outcome. It can be asked for any number of times, or never. */
THORRING_API thorring_status thorring_wait(thorring_comm *comm, thorring_request request);
/* As thorring_wait(), but gives THORRING_IN_PROGRESS instead of waiting. */
THORRING_API thorring_status thorring_test(thorring_comm *comm, thorring_request request);

/* `input` is read on the root alone. */
THORRING_API thorring_status thorring_broadcast(const void *input, void *output, uint64_t count,
                                                thorring_dtype dtype, int root, thorring_comm *comm,
                                                void *stream);
THORRING_API thorring_status thorring_barrier(thorring_comm *comm);

/* Bookkeeping between ranks, in host memory, over the control connections and so apart from the
 * engine. `output` takes `bytes` from each rank, in rank order. For the all-to-all, `input` holds
 * `bytes` for each rank. The buffers must not overlap. */
THORRING_API thorring_status thorring_control_all_gather(const void *input, void *output,
                                                         uint64_t bytes, thorring_comm *comm);
THORRING_API thorring_status thorring_control_all_to_all(const void *input, void *output,
                                                         uint64_t bytes, thorring_comm *comm);

/* For drills. The watchdog is not told of a fault, and has to find it like any other. */
typedef enum {
    THORRING_FAULT_CALLBACK, /* nothing but `strike`, which may kill, stop, sleep or abort */
    THORRING_FAULT_HANG,     /* the rank exchanges nothing more */
    THORRING_FAULT_SKIP,     /* it never enters the call */
    THORRING_FAULT_CUT /* the kernel drops all that it sends to the right; in a star, to the centre
                        */
} thorring_fault_kind;

typedef struct {
    thorring_fault_kind kind;
    int rank;
    int exchanges; /* that the rank completes first, of 2(N-1); on other engines, that share */
    void (*strike)(thorring_comm *comm, void *context); /* called as it strikes, unless NULL */
    void *context;
} thorring_fault;

/* Plants a fault in the next all-reduce. Every rank plants the same ones, at most one a victim. */
THORRING_API thorring_status thorring_plant_fault(thorring_comm *comm, const thorring_fault *fault);

#ifdef __cplusplus
}
#endif
#endif
