#include "app/launch/ranks.h"

#include "app/io/exit_status.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

void explain_end(const struct rank *rank, unsigned index, const struct place *place,
                 bool in_private_network, struct error *error)
{
    int code = WIFEXITED(rank->process.wait_status) ? WEXITSTATUS(rank->process.wait_status)
                                                    : 128 + WTERMSIG(rank->process.wait_status);
    error_format(error, THORRING_PEER_LOST, "ended with exit status %d and no result", code);
    if (code > 128 && code < 128 + NSIG)
        error_format(error, THORRING_PEER_LOST, "was killed by signal %d (%s)", code - 128,
                     strsignal(code - 128));
    else if (code == 255 && rank->greeted)
        error_format(error, THORRING_PEER_LOST, "lost its ssh connection");
    else if (code == 255)
        error_format(error, THORRING_PEER_LOST,
                     "is unreachable, or needs a key (ssh-copy-id %s): %s", place->login,
                     rank->last_words);
    else if ((code == 126 || code == 127) && !rank->greeted)
        error_format(error, THORRING_UNAVAILABLE,
                     "cannot run thorring, which thorring deploy puts there: %s", rank->last_words);
    else if (!rank->greeted && (code == EXIT_UNAVAILABLE || in_private_network))
        error_format(error, THORRING_UNAVAILABLE, "cannot start: %s", rank->last_words);
    else if (!rank->greeted)
        error_format(error, THORRING_MISMATCH, "did not answer as thorring version %s does: %s",
                     thorring_version(), rank->last_words);
    error_format(error, error->status, "rank %u (%s) %s", index, place_name(place), error->message);
    blame(error,
          code == 255                          ? THORRING_FAILURE_UNRESPONSIVE
          : error->status == THORRING_MISMATCH ? THORRING_FAILURE_MISMATCH
                                               : THORRING_FAILURE_DIED,
          (int)index);
}
