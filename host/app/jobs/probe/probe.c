#include "app/jobs/probe/probe.h"

#include "app/io/progress.h"
#include "thorring_tools.h"

#include <string.h>
#include <unistd.h>

/* If a driver hangs, SIGALRM ends the rank after this long, and the launcher names the host. */
enum { PROBE_TIMEOUT_S = 300 };

static thorring_status compare_clocks(struct job *job, struct host_facts *facts,
                                      struct error *error)
{
    uint64_t instant_ns = 0;
    TRY(job_share_instant(job, &instant_ns, error));
    struct timespec utc;
    clock_gettime(CLOCK_REALTIME, &utc);
    uint64_t own_ns = (uint64_t)utc.tv_sec * SECOND + (uint64_t)utc.tv_nsec - now_ns() + instant_ns;
    uint64_t all_ns[THORRING_MAX_RANKS];
    TRY(job_gather(job, &own_ns, all_ns, sizeof own_ns, error));
    facts->clock_offset_s = (struct maybe_real){true, (double)(int64_t)(own_ns - all_ns[0]) / 1e9};
    return THORRING_OK;
}

static void add_link(const thorring_link *measured, void *context)
{
    struct host_facts *facts = context;
    struct host_link *link =
        measured->interface ? LIST_ADD(facts->links) : LIST_ADD(facts->unroutable);
    *link = (struct host_link){.to = (unsigned)measured->peer,
                               .routed = measured->routed,
                               .reached = !measured->error,
                               .rate_bps = measured->rate_bps,
                               .segments = measured->segments,
                               .retransmits = measured->retransmits};
    COPY_TEXT(link->lane, measured->interface ? measured->interface : "");
    COPY_TEXT(link->to_lane, measured->peer_interface);
    COPY_TEXT(link->address, address_text(measured->peer_address).text);
    COPY_TEXT(link->error, measured->error ? measured->error : "");
}

/* The ranks connect over any interface that works, since a lane that the user named may be down. */
static void probe_network(struct host_facts *facts, thorring_config config)
{
    static struct job job;
    config.device = THORRING_DEVICE_CPU;
    config.lanes = NULL;
    thorring_comm *comm;
    struct error error;
    if (library_call(thorring_comm_create(&config, &comm), &error) ||
        job_begin(&job, comm, &error) || compare_clocks(&job, facts, &error) ||
        library_call(thorring_measure_links(comm, add_link, facts), &error)) {
        thorring_comm_abort(comm, error.message);
        COPY_TEXT(facts->network_error, error.message);
    }
    thorring_comm_destroy(comm);
}

/* Starts NCCL with a single rank. */
static void probe_nccl(struct host_facts *facts)
{
    thorring_config config = THORRING_CONFIG_INITIALIZER;
    config.engine = THORRING_ENGINE_NCCL;
    thorring_comm *comm;
    if (thorring_comm_create(&config, &comm) != THORRING_OK) {
        /* Without the rank and host in front, hosts with the same error share one warning. */
        const char *cause = strstr(thorring_last_error(), "NCCL cannot");
        COPY_TEXT(facts->nccl_error, cause ? cause : thorring_last_error());
        return;
    }
    COPY_TEXT(facts->nccl, format_nccl_version(thorring_comm_info(comm)->nccl_version).text);
    thorring_comm_destroy(comm);
}

void probe_run(struct task *task, void (*send_facts)(json_t *facts))
{
    struct host_facts facts = {0};
    struct error ignored;
    alarm(PROBE_TIMEOUT_S);
    progress_heading("doctor");
    bool shows_progress = progress_start(task->log.show_progress, &ignored) == THORRING_OK;
    probe_board(&facts);
    probe_interfaces(&facts, task->options.config.lanes);
    send_facts(record_write(HOST_FACTS_FIELDS, &facts));

    progress_phase("measuring the links", 0);
    if (task->options.config.world > 1)
        probe_network(&facts, task->options.config);
    send_facts(record_write(HOST_FACTS_FIELDS, &facts));

    progress_phase("testing the GPU", 0);
    probe_device(&facts, task->options.config.device, task->options.gradient.bytes);
    send_facts(record_write(HOST_FACTS_FIELDS, &facts));

    if (*facts.gpu) {
        /* The process skips CUDA's exit handlers, which could wait for a broken NCCL or GPU. */
        task->stuck = true;
        progress_phase("starting NCCL", 0);
        probe_nccl(&facts);
        send_facts(record_write(HOST_FACTS_FIELDS, &facts));
    }
    if (shows_progress)
        progress_stop();
    record_free(HOST_FACTS_FIELDS, &facts);
}
