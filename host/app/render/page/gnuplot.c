#include "app/render/page/gnuplot.h"

#include "app/io/files.h"
#include "app/render/page/markup.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNAVAILABLE(...) FAIL(error, THORRING_UNAVAILABLE, __VA_ARGS__)

static thorring_status run(int input, int output, struct error *error)
{
    char *argv[] = {"gnuplot", "--default-settings", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    /* In its own process group, gnuplot survives Ctrl-C and finishes a sweep's last page. */
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t pid;
    int failure = posix_spawnp(&pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (failure == ENOENT)
        return UNAVAILABLE("gnuplot is not installed (apt install gnuplot-nox)");
    if (failure != 0)
        return UNAVAILABLE("cannot start gnuplot: %s", strerror(failure));
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status == 0 ? THORRING_OK : UNAVAILABLE("gnuplot failed to draw a plot");
}

static thorring_status put_picture(const char *text, const char *label, FILE *stream,
                                   struct error *error)
{
    const char *start = strstr(text, "<svg");
    if (!start || !strstr(start, "</svg>"))
        return UNAVAILABLE("gnuplot gave no picture");
    const char *mark = strstr(start, GNUPLOT_LABEL);
    if (mark) {
        fwrite(start, 1, (size_t)(mark - start), stream);
        markup_text(label, stream);
        start = mark + strlen(GNUPLOT_LABEL);
    }
    fputs(start, stream);
    return THORRING_OK;
}

static thorring_status draw(int input, int output, const char *script, const char *label,
                            FILE *stream, struct error *error)
{
    if (input < 0 || output < 0 || pwrite(input, script, strlen(script), 0) < 0)
        return FAIL_ERRNO(error, "cannot hand gnuplot its script");
    TRY(run(input, output, error));
    const uint64_t bytes = (uint64_t)lseek(output, 0, SEEK_END);
    char *text = allocate_zeroed(bytes + 1);
    thorring_status status = read_at(output, "gnuplot's picture", text, bytes, 0, error);
    if (status == THORRING_OK)
        status = put_picture(text, label, stream, error);
    free(text);
    return status;
}

thorring_status gnuplot_draw(const char *script, const char *label, FILE *stream,
                             struct error *error)
{
    /* With pipes, each side could block on a full pipe. Files in memory cannot fill up. */
    int input = memfd_create("script", MFD_CLOEXEC);
    int output = memfd_create("picture", MFD_CLOEXEC);
    thorring_status status = draw(input, output, script, label, stream, error);
    close_fd(&input);
    close_fd(&output);
    return status;
}
