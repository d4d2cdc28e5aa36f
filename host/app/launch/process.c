#include "app/launch/process.h"

#include "app/launch/bundle.h"
#include "app/launch/network.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_SSH "exec ssh -T -oBatchMode=yes -oConnectTimeout=10 -oServerAliveInterval=10"

enum { READ_BYTES = 65536, MAX_LINE_BYTES = 64 << 20 };

thorring_status own_program(char path[static PATH_MAX], struct error *error)
{
    return realpath("/proc/self/exe", path) ? THORRING_OK
                                            : FAIL_ERRNO(error, "cannot find this program's file");
}

void become_child(pid_t parent, char *const argv[])
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (!parent || (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent))
        execvp(argv[0], argv);
    fprintf(stderr, "cannot run %s: %m\n", argv[0]);
    _exit(126);
}

char *process_role(const struct options *options, bool remote)
{
    if (options->nsys)
        return options->sudo ? "--profile-as-root" : "--profile";
    return remote ? "--supervise" : "--rank";
}

bool place_is_this_machine(const struct options *options, const struct place *place)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    const char *login = place->login;
    return !*login ||
           (!options->ssh && (strcmp(login, "localhost") == 0 || strcmp(login, "127.0.0.1") == 0 ||
                              strcmp(login, name) == 0));
}

/* This very build if it was deployed there, else the program at our own path, else the one on the
 * host's PATH. Single quotes mean the same to every login shell. */
static void write_remote_command(char *command, size_t capacity, const char *program,
                                 const char *role, const char *rank)
{
    snprintf(command, capacity,
             "exec sh -c 'd=$HOME/" DEPLOY_FOLDER "/%s p=$0; [ -x \"$p\" ] || p=thorring; "
             "if [ -x \"$d/thorring\" ]; then p=$d/thorring; export " DEPLOYED_VARIABLE "=1 "
             "LD_LIBRARY_PATH=\"$d/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"; fi; "
             "exec \"$p\" rank %s %s' '",
             build_name(), role, rank);
    for (; *program; program++)
        text_append(command, capacity, *program == '\'' || *program == '\\' ? "'\\%c'" : "%c",
                    *program);
    text_append(command, capacity, "'");
}

static _Noreturn void become_ssh(pid_t parent, const struct options *options,
                                 const struct place *place, const char *command)
{
    char *login = (char *)place->login;
    char script[8192];
    snprintf(script, sizeof script, "%s \"$@\"", options->ssh ? options->ssh : DEFAULT_SSH);
    become_child(parent, (char *[]){"sh", "-c", script, "sh", login, (char *)command, NULL});
}

/* Forks, with the child's standard streams on pipes. `process->pid` is 0 in the child. */
static thorring_status fork_piped(struct process *process, struct error *error)
{
    int pipes[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
    pid_t pid = -1;
    if (!pipe2(pipes[0], O_CLOEXEC) && !pipe2(pipes[1], O_CLOEXEC) && !pipe2(pipes[2], O_CLOEXEC))
        pid = fork();
    thorring_status status = pid < 0 ? FAIL_ERRNO(error, "cannot start a process") : THORRING_OK;
    for (int fd = 0; fd < 3; fd++) {
        if (pid == 0) {
            dup2(pipes[fd][fd != STDIN_FILENO], fd);
            continue;
        }
        close_fd(&pipes[fd][fd != STDIN_FILENO]);
        fcntl(pipes[fd][fd == STDIN_FILENO], F_SETFL, O_NONBLOCK);
    }
    *process = (struct process){.pid = pid < 0 ? 0 : pid,
                                .input = pipes[0][1],
                                .streams = {{.fd = pipes[1][0]}, {.fd = pipes[2][0]}}};
    return status;
}

thorring_status process_start_remote(struct process *process, const struct options *options,
                                     const struct place *place, const char *command,
                                     struct error *error)
{
    pid_t parent = getpid();
    TRY(fork_piped(process, error));
    if (process->pid == 0)
        become_ssh(parent, options, place, command);
    process->remote = process->supervised = true;
    return THORRING_OK;
}

thorring_status process_start(struct process *process, const struct options *options,
                              const struct place *place, unsigned rank, pid_t network,
                              struct error *error)
{
    char program[PATH_MAX];
    char number[16];
    TRY(own_program(program, error));
    snprintf(number, sizeof number, "%u", rank);
    if (!place_is_this_machine(options, place)) {
        char command[5 * PATH_MAX];
        write_remote_command(command, sizeof command, program, process_role(options, true), number);
        return process_start_remote(process, options, place, command, error);
    }
    pid_t parent = getpid();
    TRY(fork_piped(process, error));
    if (process->pid == 0 && network)
        network_enter(parent, network, options, rank, program);
    /* A supervisor has to outlive us, to end its rank. */
    if (process->pid == 0)
        become_child(options->nsys ? 0 : parent,
                     (char *[]){program, "rank", process_role(options, false), number, NULL});
    process->supervised = options->nsys != NULL;
    return THORRING_OK;
}

/* False if nothing came. At the end of the stream, a last line is given its newline. */
static bool read_more(struct line_stream *stream)
{
    char *grown = stream->fd < 0 ? NULL : realloc(stream->text, stream->length + READ_BYTES);
    if (!grown)
        return false;
    stream->text = grown;
    ssize_t count = read(stream->fd, grown + stream->length, READ_BYTES - 1);
    if (count < 0 && errno == EAGAIN)
        return false;
    if (count <= 0)
        close_fd(&stream->fd);
    stream->length += count > 0 ? (size_t)count : 0;
    if (count > 0 ? stream->length > MAX_LINE_BYTES : stream->length > 0)
        grown[stream->length++] = '\n';
    return stream->length > 0;
}

char *process_read_line(struct process *process, unsigned index)
{
    struct line_stream *stream = &process->streams[index];
    stream->length -= stream->taken;
    if (stream->taken > 0)
        memmove(stream->text, stream->text + stream->taken, stream->length);
    stream->taken = 0;
    do {
        char *end = stream->length > 0 ? memchr(stream->text, '\n', stream->length) : NULL;
        if (end) {
            stream->taken = (size_t)(end + 1 - stream->text);
            end[end > stream->text && end[-1] == '\r' ? -1 : 0] = '\0';
            return stream->text;
        }
    } while (read_more(stream));
    return NULL;
}

bool process_collect(struct process *process)
{
    bool ended = process->pid && waitpid(process->pid, &process->wait_status, WNOHANG) != 0;
    if (ended)
        process->pid = 0;
    return ended;
}

/* A rank's supervisor kills it when its input ends, and then ssh ends too. */
void process_dismiss(struct process *process)
{
    close_fd(&process->input);
    if (process->pid && !process->supervised)
        kill(process->pid, SIGKILL);
}

void process_close(struct process *process)
{
    close_fd(&process->input);
    /* A supervisor of our own is left to end its rank and clean up. */
    if (process->pid && (process->remote || !process->supervised)) {
        kill(process->pid, SIGKILL);
        /* One that is stuck in a driver is left to die when it can. */
        for (uint64_t deadline_ns = now_ns() + SECOND / 10;
             !process_collect(process) && now_ns() < deadline_ns;)
            poll_for(NULL, 0, MS);
    }
    for (unsigned i = 0; i < STREAM_COUNT; i++) {
        close_fd(&process->streams[i].fd);
        free(process->streams[i].text);
        process->streams[i] = (struct line_stream){.fd = -1};
    }
}
