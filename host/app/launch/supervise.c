#include "app/launch/supervise.h"

#include "app/io/exit_status.h"
#include "app/launch/events.h"
#include "app/launch/process.h"
#include "app/launch/protocol.h"
#include "base/thread.h"

#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

bool announce_to_supervisor(const char *lock_path)
{
    int fd = open(lock_path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
}

/* The kernel names the holder of a lock, and only while it lives. */
static void kill_holder(int lock)
{
    struct flock holder = {.l_type = F_WRLCK};
    if (fcntl(lock, F_GETLK, &holder) == 0 && holder.l_type != F_UNLCK && holder.l_pid > 0)
        kill(holder.l_pid, SIGKILL);
}

/* With a `lock`, its holder is the one to kill. A rank that does not hold it yet ends by itself, at
 * the end of its input. */
static int run_child(char *const argv[], int lock)
{
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    signal(SIGCHLD, SIG_DFL);
    struct pollfd fds[] = {{STDIN_FILENO, POLLRDHUP, 0},
                           {signalfd(-1, &child_ended, SFD_CLOEXEC), POLLIN, 0}};
    pid_t parent = getpid();
    pid_t child = fds[1].fd < 0 ? -1 : fork();
    if (child < 0) {
        console_say("cannot start the rank: %m");
        return EXIT_UNAVAILABLE;
    }
    if (child == 0)
        become_child(parent, argv);

    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        struct signalfd_siginfo signal;
        poll_for(fds, LENGTH(fds), NEVER);
        if (fds[1].revents)
            (void)!read(fds[1].fd, &signal, sizeof signal);
        if (!fds[0].revents)
            continue;
        if (lock < 0)
            kill(child, SIGKILL);
        else
            kill_holder(lock);
        poll_for(&fds[1], 1, 100 * MS);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int supervise(char *rank)
{
    char program[PATH_MAX];
    struct error error;
    if (own_program(program, &error) != THORRING_OK)
        return report_error(&error);
    return run_child((char *[]){program, "rank", "--rank", rank, NULL}, -1);
}

/* JetPack puts nsys beside the toolkit, which is not on the PATH of an ssh command or of sudo,
 * and sudo drops the variables that are handed on here. In a user namespace nsys takes itself for
 * root, and could not use root's temporary folder. */
static char under_nsys[] =
    "folder=$1 rank=$2 user=$3; shift 3; PATH=$PATH:/usr/local/bin:/usr/local/cuda/bin\n"
    "nsys=$(command -v nsys) || { echo nsys is not installed there >&2; exit 4; }\n"
    "[ -z \"$user\" ] || sudo -n true || exit 4\n"
    "set -- \"$nsys\" profile ${user:+--run-as=$user} --output \"$folder/capture\" \\\n"
    "  --trace=cuda,nvtx --sample=none --cpuctxsw=none --kill=none --wait=primary \\\n"
    "  --capture-range=nvtx '--nvtx-capture=timed steps@thorring' --capture-range-end=stop \"$@\"\n"
    "[ -n \"$user\" ] || { export TMPDIR=\"$folder/tmp\"; mkdir \"$TMPDIR\"; }\n"
    "trap 'rm -rf \"$folder/tmp\"' EXIT\n"
    "for name in HOME SSH_CONNECTION LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES THORRING_DEPLOYED; do\n"
    "  value=$(printenv $name) && set -- \"$name=$value\" \"$@\"\n"
    "done\n"
    "${user:+sudo -n} env NSYS_HW_ID=rank$rank \"$@\"; status=$?\n"
    "[ -f \"$folder/capture.nsys-rep\" ] || exit $status\n"
    "sums=$(\"$nsys\" stats -q --report cuda_gpu_kern_sum --format csv "
    "\"$folder/capture.nsys-rep\") &&\n"
    "  echo \"$sums\" | grep '^[0-9]' >\"$folder/kernels\"\n"
    "exit $status";

static int open_in(int folder, const char *name)
{
    return openat(folder, name, O_RDONLY | O_CLOEXEC);
}

static void send_capture(int folder)
{
    unsigned char piece[CAPTURE_PIECE_BYTES];
    char text[sodium_base64_ENCODED_LEN(sizeof piece, sodium_base64_VARIANT_ORIGINAL)];
    int capture = open_in(folder, "capture.nsys-rep");
    int kernels = open_in(folder, "kernels");
    ssize_t bytes = -1;
    while (capture >= 0 && (bytes = read(capture, piece, sizeof piece)) > 0)
        emit(EVENT_CAPTURE, json_string(sodium_bin2base64(text, sizeof text, piece, (size_t)bytes,
                                                          sodium_base64_VARIANT_ORIGINAL)));
    if (bytes == 0)
        emit(EVENT_CAPTURE,
             json_pack("{so}", "kernels",
                       kernels < 0 ? json_null() : json_boolean(read(kernels, piece, 1) == 1)));
    close_fd(&capture);
    close_fd(&kernels);
}

int supervise_profiled(char *rank, bool as_root)
{
    static const char *const made[] = {"capture.nsys-rep", "capture.sqlite", "capture.qdstrm",
                                       "kernels", "lock"};
    char program[PATH_MAX];
    char path[] = "/tmp/thorring-XXXXXX";
    char lock_path[sizeof path + 8];
    struct error error;
    if (own_program(program, &error) ||
        (!mkdtemp(path) && FAIL_ERRNO(&error, "cannot make a folder in /tmp")))
        return report_error(&error);
    /* Ctrl-C must reach the rank through us, and never nsys. */
    setsid();
    snprintf(lock_path, sizeof lock_path, "%s/lock", path);
    int folder = open(path, O_DIRECTORY | O_CLOEXEC);
    int lock = open(lock_path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    const struct passwd *user = getpwuid(getuid());
    int status = run_child((char *[]){"sh", "-c", under_nsys, "sh", path, rank,
                                      as_root && getuid() && user ? user->pw_name : "", program,
                                      "rank", "--rank", rank, lock_path, NULL},
                           lock);
    if (events_open())
        send_capture(folder);
    for (size_t i = 0; i < LENGTH(made); i++)
        unlinkat(folder, made[i], 0);
    rmdir(path);
    return status;
}
