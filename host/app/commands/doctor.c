/* thorring doctor: each host is examined and judged, then a short job runs on each engine. */
#include "app/analysis/doctor/findings.h"
#include "app/commands/commands.h"
#include "app/io/units.h"
#include "app/launch/launch.h"
#include "app/records/result.h"
#include "app/render/target.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

struct doctor {
    struct options options;
    struct hosts hosts; /* each once */
    struct hosts ranks; /* of the short jobs */
    struct report_target target;
    json_t *report;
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

static void note_deploy_command(struct doctor *doctor)
{
    const struct options *options = &doctor->options;
    char command[1024] = "thorring deploy";
    if (!is_local(doctor))
        text_append(command, sizeof command, " --%s %s", options->hosts ? "hosts" : "hostfile",
                    shell_word(options->hosts ? options->hosts : options->hostfile).text);
    if (options->ssh)
        text_append(command, sizeof command, " --ssh %s", shell_word(options->ssh).text);
    json_object_set_new(doctor->report, "deploy_command", json_text(command, sizeof command));
}

/* Warns of a host that did not come to its probe, so that the rest can go on without it. */
static void leave_out(struct doctor *doctor, unsigned index, const struct error *error)
{
    struct hosts *hosts = &doctor->hosts;
    const struct place *place = &hosts->places[index];
    const char *cause = strstr(error->message, ") ");
    char fix[1024];
    bool is_unreachable = error->kind == THORRING_FAILURE_UNRESPONSIVE;
    snprintf(fix, sizeof fix, "ssh-copy-id %s   # on this machine", shell_word(place->login).text);
    if (!is_unreachable)
        snprintf(fix, sizeof fix, "%s   # on this machine",
                 text_of(doctor->report, "deploy_command"));
    findings_add(doctor->report,
                 (struct finding){is_unreachable ? "ssh" : "version", place_name(place), fix},
                 "it %s", cause ? cause + 2 : error->message);
    memmove(&hosts->places[index], place + 1, (--hosts->count - index) * sizeof *place);
}

/* Returns false if it should be tried again, with one host fewer. */
static bool examine(struct doctor *doctor)
{
    struct launcher *launcher;
    struct error error;
    json_t *outcome = NULL;
    thorring_status status = launcher_open(&launcher, &doctor->options, &doctor->hosts, &error);
    bool opened = status == THORRING_OK;
    if (opened)
        status = launcher_run(launcher, &(struct round){.examines = true}, &outcome, &error);
    bool began = false;
    for (unsigned i = 0; i < doctor->hosts.count && opened; i++)
        began |= launcher_facts(launcher, i) != NULL;
    for (unsigned i = 0; i < doctor->hosts.count && began; i++) {
        char name[HOST_NAME_MAX + 1] = "";
        gethostname(name, sizeof name - 1);
        const char *shown = is_local(doctor) ? name : place_host(&doctor->hosts.places[i]);
        json_t *host = json_pack("{so}", "host", json_text(shown, strlen(shown)));
        json_object_update(host, launcher_facts(launcher, i));
        json_array_append_new(json_object_get(doctor->report, "hosts"), host);
    }
    if (opened)
        launcher_close(launcher);
    json_decref(outcome);
    if (status != THORRING_OK && !began && error.kind && error.rank >= 0) {
        leave_out(doctor, (unsigned)error.rank, &error);
        return doctor->hosts.count == 0;
    }
    if (status != THORRING_OK)
        findings_add(doctor->report, (struct finding){"exam", .fix = "sudo dmesg | tail"},
                     "the exam did not finish: %s", error.message);
    for (size_t i = 0; i < host_count(doctor->report); i++) {
        const char *message = text_of(host_at(doctor->report, i), "network_error");
        if (*message)
            findings_add(doctor->report,
                         (struct finding){"reach", text_of(host_at(doctor->report, i), "host"),
                                          "sudo ufw status; ip route   # hosts need all TCP ports "
                                          "open to each other"},
                         "the hosts cannot meet: %s", message);
    }
    return true;
}

/* A step of about half a second, by the links' rates. */
static uint64_t choose_job_bytes(const struct doctor *doctor)
{
    double bps = slowest_ring_link_bps(doctor->report);
    uint64_t bytes = bps > 0 ? (uint64_t)(bps / 8 / 2 / 1.6) : 64 * MIB;
    return max_u64(min_u64(min_u64(bytes, 256 * MIB), doctor->options.bytes) / MIB, 1) * MIB;
}

/* The step that 14 GB would take, or 0. The doctor's flags are all flags of run. */
static double try_engine(struct doctor *doctor, thorring_engine engine)
{
    static char run[] = "thorring run";
    char size[48];
    snprintf(size, sizeof size, "--size=%" PRIu64, choose_job_bytes(doctor));
    doctor->options.argv[0] = run;
    struct launcher *launcher;
    struct error error;
    json_t *result = NULL;
    thorring_status status = launcher_open(
        &launcher, &doctor->options, is_local(doctor) ? &doctor->ranks : &doctor->hosts, &error);
    if (status == THORRING_OK) {
        status =
            launcher_run(launcher, &(struct round){engine, .arguments = {size}}, &result, &error);
        launcher_close(launcher);
    }
    if (status == THORRING_OK && number_of(result, "wrong") > 0)
        status = FAIL(&error, THORRING_MISMATCH, "its result is wrong");
    bool is_nccl = engine == THORRING_ENGINE_NCCL;
    if (status != THORRING_OK)
        findings_add(doctor->report,
                     (struct finding){is_nccl ? "nccl" : "ring",
                                      .fix = is_nccl ? "export NCCL_DEBUG=INFO   # then try again"
                                                     : "sudo dmesg | tail   # on the host named"},
                     "%s fails with all hosts: %s", is_nccl ? "NCCL" : "the ring", error.message);
    double step_s =
        status ? 0 : number_of(result, "median_s") * REFERENCE_BYTES / number_of(result, "bytes");
    json_decref(result);
    return step_s;
}

static void estimate(struct doctor *doctor)
{
    json_t *report = doctor->report;
    const unsigned world = is_local(doctor) ? doctor->ranks.count : doctor->hosts.count;
    bool has_nccl = !findings_include(report, "routes");
    bool can_run = host_count(report) > 0 && !findings_include(report, "gpu") &&
                   !findings_include(report, "exam");
    for (size_t i = 0; i < host_count(report); i++) {
        has_nccl &= *text_of(host_at(report, i), "nccl") != '\0';
        can_run &= !*text_of(host_at(report, i), "network_error");
    }
    double ring_s = can_run ? try_engine(doctor, THORRING_ENGINE_RING) : 0;
    double nccl_s = ring_s > 0 && has_nccl ? try_engine(doctor, THORRING_ENGINE_NCCL) : 0;
    char basis[128];
    snprintf(basis, sizeof basis, "scaled from a job of %s%s%s",
             format_bytes(choose_job_bytes(doctor)).text,
             is_local(doctor) ? " on this machine" : "",
             *text_of(host_at(report, 0), "gpu") ? "" : " with the CPU device");
    /* A job that --size has kept small is mostly latency, and does not scale. */
    if ((ring_s == 0 || doctor->options.bytes < 16 * MIB) && slowest_ring_link_bps(report) > 0) {
        nccl_s = 0;
        ring_s = 8 * ring_share(world) * REFERENCE_BYTES / slowest_ring_link_bps(report);
        COPY_TEXT(basis, "by the links' rates alone");
    }
    json_object_set_new(report, "expected",
                        ring_s == 0
                            ? json_null()
                            : json_pack("{sI si sf so? ss}", "bytes", (json_int_t)REFERENCE_BYTES,
                                        "world", (int)world, "ring_s", ring_s, "nccl_s",
                                        nccl_s > 0 ? json_real(nccl_s) : NULL, "basis", basis));
}

static int conduct(struct doctor *doctor)
{
    struct error error;
    if (hosts_read(&doctor->options, &doctor->ranks, &error) ||
        report_target_open(&doctor->target, &doctor->options, &error))
        return report_error(&error);
    list_hosts_once(doctor);
    json_t *report = doctor->report = json_pack(
        "{si ss ss sb si s[] s[] s[]}", "schema", 1, "version", thorring_version(), "command",
        "doctor", "ok", true, "world", (int)doctor->hosts.count, "hosts", "warnings", "notes");
    note_deploy_command(doctor);
    while (!examine(doctor))
        continue;
    diagnose_cabling(report);
    diagnose_hosts(report, doctor->options.bytes);
    diagnose_lanes(report);
    diagnose_links(report);
    diagnose_routes(report);
    estimate(doctor);
    doctor_print(report, doctor->target.table);
    int delivery = report_deliver(report, &doctor->target, true);
    return saved_flag(report, "ok") ? delivery : EXIT_WRONG;
}

int command_doctor(int argc, char **argv)
{
    static struct doctor doctor;
    options_parse(argc, argv, &doctor.options);
    int exit_status = conduct(&doctor);
    report_target_close(&doctor.target);
    json_decref(doctor.report);
    return exit_status;
}
