#include "lib/engine/nccl/environment.h"

#include "lib/engine/nccl/lanes.h"

#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { VALUE_BYTES = 1024 };

/* Like the environment itself, this state is shared by the process and is not thread-safe. */
static bool has_been_read; /* an earlier communicator has made NCCL read the environment */
static char topology[256];

static bool read_from_file(const char *path, const char *name, char value[static VALUE_BYTES])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[VALUE_BYTES];
    const size_t length = strlen(name);
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, name, length) == 0 && line[length] == '=';
    if (found)
        snprintf(value, VALUE_BYTES, "%.*s", (int)strcspn(line + length + 1, "\n"),
                 line + length + 1);
    fclose(file);
    return found;
}

/* Finds the user's value of a variable. NCCL's configuration files are searched too, because
 * setting the variable would override them. */
static bool read_users_value(const char *name, char value[static VALUE_BYTES])
{
    const char *present = getenv(name);
    if (present) {
        snprintf(value, VALUE_BYTES, "%s", present);
        return true;
    }
    char path[PATH_MAX];
    const char *named = getenv("NCCL_CONF_FILE");
    const struct passwd *user = getpwuid(getuid());
    if (named && *named)
        COPY_TEXT(path, named);
    else
        snprintf(path, sizeof path, "%s/.nccl.conf", user ? user->pw_dir : "");
    return read_from_file(path, name, value) || read_from_file("/etc/nccl.conf", name, value);
}

static void set_default(struct engine_context *context, const char *name, const char *value)
{
    char users[VALUE_BYTES];
    if (!read_users_value(name, users))
        setenv(name, value, 1);
    else if (strcmp(users, value) != 0)
        notes_add(&context->notes, "NCCL keeps your %s; thorring would have set it to %s", name,
                  value);
}

/* Sets a variable to the caller's `chosen` value. If that is 0, sets it to our `usual` value,
 * unless that is 0 too or the user has set the variable. */
static void tune(struct engine_context *context, const char *name, uint64_t chosen, uint64_t usual)
{
    char number[24];
    char present[VALUE_BYTES];
    snprintf(number, sizeof number, "%" PRIu64, chosen ? chosen : usual);
    if (!has_been_read && chosen)
        setenv(name, number, 1);
    else if (!has_been_read && usual)
        set_default(context, name, number);
    else if (chosen && (!read_users_value(name, present) || strcmp(present, number) != 0))
        notes_add(&context->notes,
                  "%s cannot be changed to %s: NCCL reads its settings once in a process", name,
                  number);
}

/* NCCL refuses two ranks on one GPU unless it takes them for separate hosts. */
static void separate_gpu_sharers(struct engine_context *context)
{
    const struct member *self = &context->roster->members[context->settings.rank];
    if (roster_count(context->roster, self->rank, members_share_gpu) == 1)
        return;
    char id[64];
    snprintf(id, sizeof id, "thorring-%016" PRIx64 "-%u", context->roster->epoch, self->rank);
    setenv("NCCL_HOSTID", id, 1);
    set_default(context, "NCCL_NET", "Socket");
    set_default(context, "NCCL_MNNVL_ENABLE", "0");
    notes_add(&context->notes,
              "ranks share a GPU, so NCCL's kernels take turns and its times are not a "
              "cluster's");
}

/* A Jetson's GPU reports a nominal 2.5 GT/s x1 PCIe link, from which NCCL 2.28 concludes that it
 * can feed only one lane. This topology file declares a faster link, and NCCL detects whatever the
 * file leaves out. The descriptor stays open, because every later communicator reads the file
 * again. */
static thorring_status describe_topology(struct engine_context *context, struct error *error)
{
    char path[VALUE_BYTES];
    if (read_users_value("NCCL_TOPO_FILE", path))
        return THORRING_OK;
    snprintf(topology, sizeof topology,
             "<system version=\"1\"><cpu numaid=\"0\"><pci busid=\"%s\" class=\"0x030000\" "
             "link_speed=\"32.0 GT/s PCIe\" link_width=\"16\"/></cpu></system>\n",
             context->gpu->bus_id);
    int fd = memfd_create("thorring-topology", MFD_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%s", topology) < 0)
        return FAIL_ERRNO(error, "cannot make NCCL's topology file");
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    setenv("NCCL_TOPO_FILE", path, 1);
    return THORRING_OK;
}

static void list_variables(char variables[static NCCL_VARIABLES_BYTES])
{
    static const char *const names[] = {
        "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD",
        "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_BUFFSIZE"};
    char value[VALUE_BYTES];
    for (size_t i = 0; i < LENGTH(names); i++)
        if (read_users_value(names[i], value))
            text_append(variables, NCCL_VARIABLES_BYTES, "%s=%s\n", names[i], value);
}

thorring_status nccl_prepare_environment(struct engine_context *context,
                                         char variables[static NCCL_VARIABLES_BYTES],
                                         struct error *error)
{
    char users_list[VALUE_BYTES];
    struct nccl_lanes lanes;
    TRY(nccl_choose_lanes(context,
                          read_users_value("NCCL_SOCKET_IFNAME", users_list) ? users_list : NULL,
                          &lanes, error));
    set_default(context, "NCCL_SOCKET_IFNAME", lanes.list);
    set_default(context, "NCCL_SOCKET_FAMILY", "AF_INET");
    separate_gpu_sharers(context);
    if (context->settings.engine == THORRING_ENGINE_NCCL_TUNED) {
        const struct nccl_tuning *chosen = &context->settings.nccl;
        /* NCCL runs a spinning thread for each channel and direction. With one channel per lane
         * these fit on a Thor's cores; with NCCL's default of two they would not. */
        tune(context, "NCCL_MAX_NCHANNELS", chosen->channels, max_u64(lanes.most_on_a_host, 2));
        tune(context, "NCCL_MIN_NCHANNELS", chosen->channels, 0);
        tune(context, "NCCL_SOCKET_NTHREADS", chosen->threads, TUNED_NCCL_THREADS);
        tune(context, "NCCL_NSOCKS_PERTHREAD", chosen->sockets, TUNED_NCCL_SOCKETS);
        tune(context, "NCCL_BUFFSIZE", chosen->buffer_bytes, 0);
        if (context->gpu->integrated)
            TRY(describe_topology(context, error));
    }
    has_been_read = true;
    list_variables(variables);
    context->info.nccl_variables = variables;
    context->info.nccl_topology = topology;
    return THORRING_OK;
}

thorring_status nccl_check_environment(struct error *error)
{
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && strtol(blocking, NULL, 0) != 0)
        return FAIL(error, THORRING_UNAVAILABLE,
                    "NCCL_COMM_BLOCKING is set, and a blocking communicator cannot be aborted; "
                    "unset it");
    if (getenv("NCCL_COMM_ID"))
        return FAIL(error, THORRING_UNAVAILABLE,
                    "NCCL_COMM_ID is set, but the ranks pass NCCL's ID themselves; unset it");
    return THORRING_OK;
}
