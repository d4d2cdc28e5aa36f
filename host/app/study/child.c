#include "app/study/child.h"

#include "app/io/console.h"
#include "app/launch/process.h"
#include "base/thread.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* How soon a signal or the end of a job is noticed. */
#define POLL_INTERVAL_NS (10 * MS)
/* After SIGTERM, a job has this long to end its ranks and to remove their rate caps. */
#define GRACE_NS (15 * SECOND)

static volatile sig_atomic_t last_signal;

static void note_signal(int number)
{
    last_signal = number;
}

void catch_signals(void)
{
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (signal(numbers[i], note_signal) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

int caught_signal(void)
{
    return last_signal;
}

/* Does not reap the child, so that its id cannot pass to another process group meanwhile. */
static bool await_exit(pid_t pid, uint64_t deadline_ns, bool until_signal)
{
    for (;; poll_for(NULL, 0, POLL_INTERVAL_NS)) {
        siginfo_t info = {0};
        if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid)
            return true;
        if (now_ns() >= deadline_ns || (until_signal && last_signal))
            return false;
    }
}

static int await_status(pid_t pid, uint64_t deadline_ns)
{
    const bool ended_by_itself = await_exit(pid, deadline_ns, true);
    if (!ended_by_itself) {
        kill(pid, SIGTERM);
        await_exit(pid, now_ns() + GRACE_NS, false);
        kill(-pid, SIGKILL);
        await_exit(pid, now_ns() + GRACE_NS, false);
    }
    int status = 0;
    waitpid(pid, &status, WNOHANG);
    if (!ended_by_itself)
        return STOPPED_BY_STUDY;
    return shell_status(status);
}

thorring_status run_child(char *const argv[], const char *log_path, uint64_t deadline_ns,
                          struct child_result *result, struct error *error)
{
    FILE *log = fopen(log_path, "a+e");
    if (!log)
        return FAIL(error, THORRING_SYSTEM_ERROR, "cannot write %s: %m", log_path);
    for (char *const *word = argv; *word; word++)
        fprintf(log, "%s %s", word == argv ? "$" : "", shell_word(*word).text);
    fputc('\n', log);
    fflush(log);
    const int fd = fileno(log);
    const uint64_t start = (uint64_t)lseek(fd, 0, SEEK_END);
    const pid_t pid = fork();
    if (pid == 0) {
        setsid();                         /* with no terminal, ssh cannot wait for a password */
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* the job ends even if the study is killed */
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
        become_child(0, argv);
    }
    const thorring_status status = pid < 0 ? FAIL_ERRNO(error, "cannot start a job") : THORRING_OK;
    *result = (struct child_result){pid < 0 ? STOPPED_BY_STUDY : await_status(pid, deadline_ns)};
    const uint64_t end = (uint64_t)lseek(fd, 0, SEEK_END);
    const uint64_t bytes = min_u64(end - start, sizeof result->output - 1);
    if (pread(fd, result->output, bytes, (off_t)(end - bytes)) > 0)
        fputc('\n', log);
    fclose(log);
    return status;
}
