#include "ranks.h"

#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIME_LIMIT_S = 120 };

static int own_rank;
static pthread_barrier_t *meeting; /* in memory that the ranks share */

void rank_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: rank %d expected %s; last error: %s\n", file, line, own_rank, condition,
            thorring_last_error());
    _exit(1);
}

/* A socket that is bound but does not listen keeps the port from other programs, not from rank 0.
 */
static int reserve_port(char rendezvous[static 32])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    snprintf(rendezvous, 32, "127.0.0.1:%u", ntohs(address.sin_port));
    return fd;
}

static void open_meeting(unsigned world)
{
    pthread_barrierattr_t attributes;
    meeting =
        mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(meeting, MAP_FAILED);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    assert_int_equal(pthread_barrier_init(meeting, &attributes, world), 0);
}

void ranks_meet(void)
{
    pthread_barrier_wait(meeting);
}

void ranks_run(thorring_config config, void (*body)(thorring_config *config))
{
    char rendezvous[32];
    int reservation = reserve_port(rendezvous);
    config.rendezvous = rendezvous;
    config.secret = "a test's secret";
    open_meeting((unsigned)config.world);
    fflush(NULL);
    for (config.rank = 0; config.rank < config.world; config.rank++) {
        if (fork() == 0) {
            own_rank = config.rank;
            signal(SIGSEGV, SIG_DFL);
            alarm(TIME_LIMIT_S);
            body(&config);
            exit(0);
        }
    }
    int failed = 0;
    for (int status; wait(&status) > 0;)
        failed += status != 0;
    munmap(meeting, sizeof *meeting);
    close(reservation);
    assert_int_equal(failed, 0);
}

thorring_config ranks_config(int world)
{
    thorring_config config = THORRING_CONFIG_INITIALIZER;
    config.world = world;
    config.device = THORRING_DEVICE_CPU;
    config.join_timeout_ms = 30000;
    return config;
}

thorring_comm *rank_join(const thorring_config *config)
{
    thorring_comm *comm;
    EXPECT_OK(thorring_comm_create(config, &comm));
    return comm;
}
