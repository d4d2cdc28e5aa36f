/* thorring doctor: probes each host, checks the facts, and times a short job on each engine. */
#include "app/analysis/doctor/findings.h"
#include "app/commands/commands.h"
#include "app/config/options.h"
#include "app/io/units.h"
#include "app/launch/launch.h"
#include "app/records/report.h"
#include "app/render/target.h"
#include "app/render/terminal.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The step time is estimated for the project's reference job, 7 billion bf16 values. */
#define REFERENCE_BYTES 14e9

/* The trial job is sized to take about TRIAL_STEP_S a step, so that the doctor stays quick. */
#define TRIAL_STEP_S 0.5
#define LARGEST_TRIAL_BYTES (256 * MIB)
#define UNMEASURED_TRIAL_BYTES (64 * MIB)
/* The time of a job smaller than this is mostly latency, and does not scale with the size. */
#define SMALLEST_SCALABLE_BYTES (16 * MIB)
/* The trial is sized as for the reference job's number of ranks. */
enum { REFERENCE_WORLD = 5 };

struct doctor {
    struct options options;
    struct hosts ranks; /* as the user listed them */
    struct hosts hosts; /* each host once, without those that could not be probed */
    struct report_target target;
    struct doctor_report report;
};

static bool is_local(const struct doctor *doctor)
{
    return !*doctor->ranks.places[0].login;
}

static void list_hosts_once(struct doctor *doctor)
{
    struct hosts *hosts = &doctor->hosts;
    for (unsigned rank = 0; rank < doctor->ranks.count; rank++) {
        const struct place *place = &doctor->ranks.places[rank];
        bool is_new = true;
        for (unsigned i = 0; i < hosts->count; i++)
            is_new &= strcmp(place_host(&hosts->places[i]), place_host(place)) != 0;
        if (is_new)
            hosts->places[hosts->count++] = *place;
    }
}

static void start_report(struct doctor *doctor)
{
    const struct launch_options *options = &doctor->options.launch;
    struct doctor_report *report = &doctor->report;
    *report =
        (struct doctor_report){report_header_for("doctor"), .ok = true,
                               .world = doctor->hosts.count, .deploy_command = "thorring deploy"};
    if (!is_local(doctor))
        text_append(report->deploy_command, sizeof report->deploy_command, " --%s %s",
                    options->hosts ? "hosts" : "hostfile",
                    shell_word(options->hosts ? options->hosts : options->hostfile).text);
    if (options->ssh)
        text_append(report->deploy_command, sizeof report->deploy_command, " --ssh %s",
                    shell_word(options->ssh).text);
}

/* Warns about the host on which the probe did not start, and drops that host from the list. */
static void leave_out(struct doctor *doctor, const struct error *error)
{
    struct hosts *hosts = &doctor->hosts;
    struct place *place = &hosts->places[error->rank];
    const bool is_unreachable = error->kind == THORRING_FAILURE_UNRESPONSIVE;
    char fix[2048];
    snprintf(fix, sizeof fix, "%s%s   # on this machine",
             is_unreachable ? "ssh-copy-id " : doctor->report.deploy_command,
             is_unreachable ? shell_word(place->login).text : "");
    /* The launcher's message begins with "rank R (HOST) ", and a warning names its host anyway. */
    const char *cause = strstr(error->message, ") ");
    add_warning(&doctor->report, is_unreachable ? "ssh" : "version", place_name(place), fix,
                "the host %s", cause ? cause + strlen(") ") : error->message);
    memmove(place, place + 1, (--hosts->count - error->rank) * sizeof *place);
}

/* Adds every host to the report, unless no host has sent any facts. */
static void collect_facts(struct doctor *doctor, const struct launcher *launcher)
{
    const struct hosts *hosts = &doctor->hosts;
    char own_name[HOST_NAME_MAX + 1] = "";
    gethostname(own_name, sizeof own_name - 1);
    bool any_answered = false;
    for (unsigned i = 0; i < hosts->count; i++)
        any_answered |= launcher_facts(launcher, i) != NULL;
    for (unsigned i = 0; i < hosts->count && any_answered; i++) {
        const char *name = is_local(doctor) ? own_name : place_host(&hosts->places[i]);
        const json_t *sent = launcher_facts(launcher, i);
        struct host_facts *facts = LIST_ADD(doctor->report.hosts);
        struct error error;
        if (sent && host_facts_read(facts, sent, hosts->count, &error) != THORRING_OK)
            add_warning(&doctor->report, "exam", name, doctor->report.deploy_command,
                        "the probe's answer cannot be read: %s", error.message);
        COPY_TEXT(facts->host, name);
    }
}

static thorring_status run_probes(struct doctor *doctor, struct error *error)
{
    struct launcher *launcher;
    struct outcome outcome = {0};
    struct round round = {doctor->options.job};
    round.job.kind = JOB_PROBE;
    TRY(launcher_open(&launcher, &doctor->options.launch, &doctor->hosts, &round.job, error));
    const thorring_status status = launcher_run(launcher, &round, &outcome, error);
    collect_facts(doctor, launcher);
    launcher_close(launcher);
    record_free(OUTCOME_FIELDS, &outcome);
    return status;
}

/* If one host keeps the probes from starting, they are started again without that host. */
static void probe_hosts(struct doctor *doctor)
{
    struct error error;
    while (doctor->hosts.count > 0 && run_probes(doctor, &error) != THORRING_OK) {
        if (doctor->report.hosts.count > 0 || !error.kind || error.rank < 0) {
            add_warning(&doctor->report, "exam", NULL, "sudo dmesg | tail",
                        "the probes did not finish: %s", error.message);
            return;
        }
        leave_out(doctor, &error);
    }
}

static uint64_t choose_trial_bytes(const struct doctor *doctor)
{
    const double bytes_per_s = slowest_ring_link_bps(&doctor->report) / 8;
    uint64_t bytes = bytes_per_s > 0
                         ? (uint64_t)(bytes_per_s * TRIAL_STEP_S / ring_share(REFERENCE_WORLD))
                         : UNMEASURED_TRIAL_BYTES;
    bytes = min_u64(min_u64(bytes, LARGEST_TRIAL_BYTES), doctor->options.job.gradient.bytes);
    return max_u64(bytes / MIB, 1) * MIB;
}

/* Runs the trial job. Returns its step time scaled to REFERENCE_BYTES, or 0 after a warning. */
static double try_engine(struct doctor *doctor, thorring_engine engine)
{
    struct job_options job = doctor->options.job;
    job.config.engine = engine;
    job.gradient.bytes = choose_trial_bytes(doctor);
    struct error error;
    struct outcome outcome = {0};
    thorring_status status =
        launch_job(&doctor->options.launch, is_local(doctor) ? &doctor->ranks : &doctor->hosts,
                   &job, &outcome, &error);
    if (status == THORRING_OK && outcome.result->wrong > 0)
        status = FAIL(&error, THORRING_MISMATCH, "the sums are wrong");
    if (status != THORRING_OK && engine == THORRING_ENGINE_NCCL)
        add_warning(&doctor->report, "nccl", NULL, "export NCCL_DEBUG=INFO   # then try again",
                    "a trial job on NCCL failed: %s", error.message);
    else if (status != THORRING_OK)
        add_warning(&doctor->report, "ring", NULL, "sudo dmesg | tail   # on the host named",
                    "a trial job on the ring failed: %s", error.message);
    const double step_s =
        status ? 0 : outcome.result->median_s * REFERENCE_BYTES / (double)outcome.result->bytes;
    record_free(OUTCOME_FIELDS, &outcome);
    return step_s;
}

static void estimate_step(struct doctor *doctor)
{
    struct doctor_report *report = &doctor->report;
    bool can_run =
        report->hosts.count > 0 && !has_warning(report, "gpu") && !has_warning(report, "exam");
    bool has_nccl = !has_warning(report, "routes");
    LIST_FOR_EACH(host, report->hosts) {
        can_run &= !*host->network_error;
        has_nccl &= *host->nccl != '\0';
    }
    struct expected_step estimate = {(uint64_t)REFERENCE_BYTES,
                                     is_local(doctor) ? doctor->ranks.count : doctor->hosts.count};
    estimate.ring_s = can_run ? try_engine(doctor, THORRING_ENGINE_RING) : 0;
    if (estimate.ring_s > 0 && has_nccl)
        estimate.nccl_s = try_engine(doctor, THORRING_ENGINE_NCCL);

    const double link_bps = slowest_ring_link_bps(report);
    if ((estimate.ring_s == 0 || doctor->options.job.gradient.bytes < SMALLEST_SCALABLE_BYTES) &&
        link_bps > 0) {
        estimate.ring_s = 8 * ring_share(estimate.world) * REFERENCE_BYTES / link_bps;
        estimate.nccl_s = 0;
        COPY_TEXT(estimate.basis, "by the links' rates alone");
    } else if (estimate.ring_s > 0) {
        snprintf(estimate.basis, sizeof estimate.basis, "scaled from a job of %s%s%s",
                 format_bytes(choose_trial_bytes(doctor)).text,
                 is_local(doctor) ? " on this machine" : "",
                 *report->hosts.items[0].gpu ? "" : " with the CPU device");
    } else {
        return;
    }
    report->expected = allocate_zeroed(sizeof estimate);
    *report->expected = estimate;
}

static int run_doctor(struct doctor *doctor)
{
    struct doctor_report *report = &doctor->report;
    struct error error;
    if (hosts_read(&doctor->options.launch, &doctor->ranks, &error) ||
        report_target_open(&doctor->target, &doctor->options.report, 0, &error))
        return report_error(&error);
    list_hosts_once(doctor);
    start_report(doctor);
    probe_hosts(doctor);
    diagnose_cabling(report);
    diagnose_hosts(report, doctor->options.job.gradient.bytes);
    diagnose_lanes(report);
    diagnose_links(report);
    diagnose_routes(report);
    estimate_step(doctor);

    print_doctor_report(report, doctor->target.table);
    json_t *json = record_write(DOCTOR_REPORT_FIELDS, report);
    const int exit_status = report_deliver(json, &doctor->target, true);
    json_decref(json);
    return report->ok ? exit_status : EXIT_WRONG;
}

int command_doctor(int argc, char **argv)
{
    static struct doctor doctor;
    struct parser parser = {"thorring doctor",
                            "Checks this machine, or every host and link of a cluster, and gives a "
                            "command that fixes each problem. It changes nothing.\vExit status: 0 "
                            "for no warning, 1 for a warning, 2 for bad usage or input."};
    options_parse(&parser, DOCTOR, argc, argv, &doctor.options);
    const int exit_status = run_doctor(&doctor);
    report_target_close(&doctor.target);
    record_free(DOCTOR_REPORT_FIELDS, &doctor.report);
    return exit_status;
}
