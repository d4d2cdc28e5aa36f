/* Each host's software, GPU, memory, power and clock. */
#include "app/analysis/doctor/findings.h"
#include "app/io/units.h"
#include "app/records/result.h"
#include "base/machine.h"

#include <math.h>
#include <string.h>

#define CLOCK_TOLERANCE_S 0.02
#define WARN(check, fix, ...) \
    findings_add(report, (struct finding){check, text_of(host, "host"), fix}, __VA_ARGS__)

static size_t count_alike(const json_t *report, const json_t *host, const char *key)
{
    size_t alike = 0;
    for (size_t i = 0; i < host_count(report); i++)
        alike += strcmp(text_of(host_at(report, i), key), text_of(host, key)) == 0;
    return max_u64(alike, 1);
}

static void compare_versions(json_t *report, const char *key, const char *name, const char *fix)
{
    const json_t *usual = NULL;
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        if (*text_of(host, key) &&
            (!usual || count_alike(report, host, key) > count_alike(report, usual, key)))
            usual = host;
    }
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        if (*text_of(host, key) && strcmp(text_of(host, key), text_of(usual, key)) != 0)
            WARN("version", fix, "%s is version %s, but %s has %s", name, text_of(host, key),
                 text_of(usual, "host"), text_of(usual, key));
    }
}

static void diagnose_gpu(json_t *report, const json_t *host)
{
    const bool is_jetson = *text_of(host, "l4t");
    const char *driver_fix = is_jetson ? "sudo apt install nvidia-jetpack && sudo usermod -aG "
                                         "video,render \"$USER\" && sudo reboot"
                                       : "nvidia-smi   # it says what the driver lacks";
    const char *no_gpu = text_of(host, "no_gpu");
    bool others_have = false;
    for (size_t i = 0; i < host_count(report); i++)
        others_have |= *text_of(host_at(report, i), "gpu") != '\0';
    if (*text_of(host, "gpu_error"))
        WARN("gpu", driver_fix, "CUDA does not work: %s", text_of(host, "gpu_error"));
    else if (*no_gpu && others_have)
        WARN("gpu", driver_fix, "it has no GPU, where others have: %s", no_gpu);
    else if (*no_gpu)
        findings_add(report, (struct finding){"gpu", text_of(host, "host"), .is_note = true},
                     "the ring will run on the CPU, and NCCL not at all: %s", no_gpu);
    if (*text_of(host, "kernel_error"))
        WARN("kernel", "tests/run --gpu   # it shows what fails; --path picks another path", "%s",
             text_of(host, "kernel_error"));
    const char *nccl_error = text_of(host, "nccl_error");
    if (*nccl_error)
        WARN("nccl",
             strstr(nccl_error, "libnccl2")
                 ? "docker/install-dependencies nccl   # on one host; then thorring deploy"
                 : "NCCL_DEBUG=INFO thorring run -n 1 --engine nccl   # it shows the cause",
             "%s", nccl_error);
    if (*text_of(host, "gpu") && !*text_of(host, "nsys"))
        WARN("nsys",
             is_jetson ? "sudo apt install nvidia-jetpack" : "sudo apt install nsight-systems",
             "nsys is not installed, so --nsys cannot capture");
}

static void diagnose_power(json_t *report, const json_t *host)
{
    const char *mode = text_of(host, "power_mode");
    char fix[64];
    snprintf(fix, sizeof fix, "sudo nvpmodel -m %.0f && sudo jetson_clocks",
             number_of(host, "fastest_power_mode"));
    if (*mode && !strstr(mode, "MAXN") && json_object_get(host, "fastest_power_mode"))
        WARN("power", fix, "the power mode is %s, which holds the clocks down", mode);
    else if (json_is_false(json_object_get(host, "clocks_fixed")))
        WARN("power", "sudo jetson_clocks", "the clocks fall when idle, and are slow to rise");
}

/* Hosts under one kernel, such as containers, share its memory. */
static void diagnose_memory(json_t *report, const json_t *host, uint64_t bytes)
{
    uint64_t free_bytes = saved_count(host, "free_bytes");
    if (json_object_get(host, "free_bytes") &&
        free_bytes / count_alike(report, host, "boot_id") < bytes + min_u64(bytes, 256 * MIB))
        WARN("memory",
             "ps -eo rss,pid,comm --sort=-rss | head   # end the largest, or lower --size",
             "a gradient of %s cannot fit: %s of memory is free%s", format_bytes(bytes).text,
             format_bytes(free_bytes).text, *text_of(host, "l4t") ? ". " JETSON_MEMORY_ADVICE : "");
}

static void diagnose_clocks(json_t *report)
{
    double offsets_s[THORRING_MAX_RANKS] = {0};
    for (size_t i = 0; i < host_count(report); i++)
        offsets_s[i] = number_of(host_at(report, i), "clock_offset_s");
    sort_ascending(offsets_s, host_count(report));
    for (size_t i = 0; i < host_count(report); i++) {
        const json_t *host = host_at(report, i);
        double offset_s = number_of(host, "clock_offset_s") - offsets_s[host_count(report) / 2];
        if (fabs(offset_s) > CLOCK_TOLERANCE_S)
            WARN("clock", "sudo apt install chrony && sudo chronyc makestep",
                 "its clock is %s %s the others', so Nsight will not line its capture up",
                 format_seconds(fabs(offset_s)).text, offset_s > 0 ? "ahead of" : "behind");
    }
}

void diagnose_hosts(json_t *report, uint64_t bytes)
{
    static const char upgrade[] =
        "sudo apt update && sudo apt full-upgrade   # or flash every host with one release";
    compare_versions(report, "l4t", "Jetson Linux", upgrade);
    compare_versions(report, "driver", "the NVIDIA driver", upgrade);
    compare_versions(report, "cuda", "CUDA", upgrade);
    compare_versions(report, "nccl", "NCCL", text_of(report, "deploy_command"));
    for (size_t i = 0; i < host_count(report); i++) {
        diagnose_gpu(report, host_at(report, i));
        diagnose_power(report, host_at(report, i));
        diagnose_memory(report, host_at(report, i), bytes);
    }
    diagnose_clocks(report);
}
