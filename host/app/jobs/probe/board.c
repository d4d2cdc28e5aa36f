#include "app/jobs/probe/probe.h"
#include "app/records/result.h"
#include "base/machine.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

const char *system_root(void)
{
    const char *root = getenv("THORRING_SYSROOT");
    return root ? root : "";
}

char *system_text(const char *format, ...)
{
    static char *text;
    static size_t capacity;
    static char none[1];
    char path[PATH_MAX];
    va_list arguments;
    COPY_TEXT(path, system_root());
    va_start(arguments, format);
    vsnprintf(path + strlen(path), sizeof path - strlen(path), format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (file)
        fclose(file);
    if (length > 0 && text[length - 1] == '\n')
        text[length - 1] = '\0';
    return length > 0 ? text : none;
}

static void set_text(json_t *facts, const char *key, const char *text)
{
    if (*text)
        json_object_set_new(facts, key, json_text(text, 256));
}

/* The file begins "# R38 (release), REVISION: 2.1,". */
static void read_release(json_t *facts)
{
    static const char *const jetpacks[][2] = {{"38.2.", "7.0"}, {"38.4.", "7.1"}, {"39.2.", "7.2"}};
    char major[8];
    char revision[16];
    char release[32];
    if (sscanf(system_text("/etc/nv_tegra_release"), "# R%7[0-9] (release), REVISION: %15[0-9.]",
               major, revision) != 2)
        return;
    snprintf(release, sizeof release, "%s.%s", major, revision);
    set_text(facts, "l4t", release);
    for (size_t i = 0; i < LENGTH(jetpacks); i++)
        if (strstr(release, jetpacks[i][0]) == release)
            set_text(facts, "jetpack", jetpacks[i][1]);
}

static void read_power_mode(json_t *facts)
{
    const char *status = strstr(system_text("/var/lib/nvpmodel/status"), "pmode:");
    if (!status)
        return;
    long mode = strtol(status + strlen("pmode:"), NULL, 10);
    char *rest = system_text("/etc/nvpmodel.conf");
    for (char *line; (line = strsep(&rest, "\n"));) {
        char number[8];
        char name[32];
        if (sscanf(line, " < POWER_MODEL ID=%7[0-9] NAME=%31[^ >]", number, name) != 2)
            continue;
        if (strtol(number, NULL, 10) == mode)
            set_text(facts, "power_mode", name);
        if (strstr(name, "MAXN") == name)
            json_object_set_new(facts, "fastest_power_mode",
                                json_integer(strtol(number, NULL, 10)));
    }
    static const char clock[] = "/sys/devices/system/cpu/cpu0/cpufreq/scaling";
    long least = strtol(system_text("%s_min_freq", clock), NULL, 10);
    long most = strtol(system_text("%s_max_freq", clock), NULL, 10);
    if (most > 0)
        json_object_set_new(facts, "clocks_fixed", json_boolean(least == most));
}

static void read_nsys(json_t *facts)
{
    char line[256] = "";
    const char *command = "PATH=$PATH:/usr/local/bin:/usr/local/cuda/bin; nsys --version 2>&-";
    FILE *output = popen(command, "re"); // NOLINT(cert-env33-c): the command is a constant
    if (!output)
        return;
    (void)!fgets(line, sizeof line, output);
    pclose(output);
    char *version = line + strcspn(line, "0123456789");
    version[strspn(version, "0123456789.")] = '\0';
    set_text(facts, "nsys", version);
}

json_t *probe_board(void)
{
    json_t *facts = json_pack("{ss si}", "version", thorring_version(), "cores", machine_cores());
    set_text(facts, "boot_id", machine_identify().boot);
    set_text(facts, "model", system_text("/proc/device-tree/model"));
    set_text(facts, "driver", system_text("/sys/module/nvidia/version"));
    read_release(facts);
    read_power_mode(facts);
    read_nsys(facts);
    return facts;
}
