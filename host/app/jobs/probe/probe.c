#include "app/jobs/probe/probe.h"

#include "app/io/progress.h"
#include "app/records/result.h"

#include <string.h>
#include <unistd.h>

/* A driver that hangs ends the rank, which the launcher then names. */
enum { LONGEST_EXAM_S = 300 };

static thorring_status compare_clocks(struct job *job, json_t *facts, struct error *error)
{
    uint64_t instant_ns = 0;
    TRY(job_share_instant(job, &instant_ns, error));
    struct timespec utc;
    clock_gettime(CLOCK_REALTIME, &utc);
    uint64_t own_ns = (uint64_t)utc.tv_sec * SECOND + (uint64_t)utc.tv_nsec - now_ns() + instant_ns;
    uint64_t all_ns[THORRING_MAX_RANKS];
    TRY(job_gather(job, &own_ns, all_ns, sizeof own_ns, error));
    json_object_set_new(facts, "clock_offset_s",
                        json_real((double)(int64_t)(own_ns - all_ns[0]) / 1e9));
    return THORRING_OK;
}

/* The ranks meet over whatever connects, so that a named lane that is down can be examined. */
static json_t *probe_network(const struct benchmark_plan *plan)
{
    static struct job job;
    thorring_config config = plan->config;
    config.device = THORRING_DEVICE_CPU;
    config.lanes = NULL;
    json_t *facts = json_object();
    thorring_comm *comm;
    struct error error;
    if (called(thorring_comm_create(&config, &comm), &error) || job_form(&job, comm, &error) ||
        compare_clocks(&job, facts, &error) || probe_links(&job, &config, facts, &error)) {
        thorring_comm_abort(comm, error.message);
        json_object_set_new(facts, "network_error", json_text(error.message, sizeof error.message));
    }
    thorring_comm_destroy(comm);
    return facts;
}

static json_t *probe_nccl(void)
{
    thorring_config config = THORRING_CONFIG_INITIALIZER;
    config.engine = THORRING_ENGINE_NCCL;
    thorring_comm *comm;
    if (thorring_comm_create(&config, &comm) != THORRING_OK) {
        const char *message = thorring_last_error();
        const char *cause = strstr(message, "NCCL cannot");
        return json_pack("{so}", "nccl_error", json_text(cause ? cause : message, 1024));
    }
    json_t *facts =
        json_pack("{so}", "nccl", nccl_version_to_json(thorring_comm_info(comm)->nccl_version));
    thorring_comm_destroy(comm);
    return facts;
}

void probe_run(struct benchmark_plan *plan, void (*tell)(json_t *facts))
{
    struct error ignored;
    alarm(LONGEST_EXAM_S);
    progress_heading("doctor");
    bool shows_progress = progress_start(plan->log.show_progress, &ignored) == THORRING_OK;
    tell(probe_board());
    tell(json_pack("{so}", "interfaces", probe_ports(plan->config.lanes)));
    progress_phase("probing the links", 0);
    if (plan->config.world > 1)
        tell(probe_network(plan));
    progress_phase("trying the GPU", 0);
    json_t *device = probe_device(plan->options);
    bool has_gpu = json_object_get(device, "gpu") != NULL;
    tell(device);
    progress_phase("starting NCCL", 0);
    plan->stuck = has_gpu;
    if (has_gpu)
        tell(probe_nccl());
    if (shows_progress)
        progress_stop();
}
