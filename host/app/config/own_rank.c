#include "app/config/own_rank.h"

#include "app/config/scheduler.h"

#include <stdlib.h>

/* Returns what makes this process start ranks of its own, or NULL. */
static const char *reason_to_launch(const struct parser *parser, bool command_can_be_a_rank)
{
    return !command_can_be_a_rank           ? "this command"
           : flag_given(parser, "ranks")    ? "-n"
           : flag_given(parser, "hostfile") ? "--hostfile"
           : flag_given(parser, "hosts")    ? "--hosts"
           : flag_given(parser, "nsys")     ? "--nsys"
                                            : NULL;
}

static void complete(const struct parser *parser, const struct placement *placement,
                     struct own_rank *own)
{
    const bool has_rank = flag_given(parser, "rank");
    if (!has_rank && !placement->scheduler)
        usage_error(parser, "one rank of a job needs --rank or THORRING_RANK");
    own->rank = has_rank ? own->rank : (unsigned)placement->rank;
    own->world = own->world ? own->world : (unsigned)placement->world;
    if (own->world == 0)
        usage_error(parser, "one rank of a job needs --world or THORRING_WORLD");
    own->rendezvous = own->rendezvous ? own->rendezvous : placement->rendezvous;
    if (!*own->rendezvous && own->world > 1)
        usage_error(parser,
                    "rank %u of %u needs --rendezvous HOST:PORT or THORRING_RENDEZVOUS, with rank "
                    "0's host%s",
                    own->rank, own->world, placement->advice);
    own->local_rank =
        has_rank || placement->local_rank < 0 ? own->rank : (unsigned)placement->local_rank;
    own->is_quiet = !has_rank && placement->merges_output && own->rank > 0;
}

void own_rank_decide(const struct parser *parser, bool command_can_be_a_rank, struct own_rank *own)
{
    static struct placement placement; /* `own` may keep its rendezvous. */
    struct error error;
    const unsigned rank_flags =
        flag_given(parser, "rank") + flag_given(parser, "world") + flag_given(parser, "rendezvous");
    if (rank_flags < 3 && scheduler_find(&placement, &error) != THORRING_OK)
        usage_error(parser, "%s", error.message);

    const char *launches = reason_to_launch(parser, command_can_be_a_rank);
    if (launches && rank_flags > 0)
        usage_error(parser, "--rendezvous, --rank and --world cannot go with %s", launches);
    /* Each of the scheduler's processes would start a whole job of its own. */
    if (launches && placement.scheduler && placement.world != 1)
        usage_error(parser,
                    "%s starts ranks of its own, but %s has made this process rank %d of a job. "
                    "Start it once, or set THORRING_RANK=0 THORRING_WORLD=1 if it is alone.",
                    launches, placement.scheduler, placement.rank);
    if (launches)
        return;

    const char *variable = getenv("THORRING_RENDEZVOUS");
    if (!own->rendezvous && variable && *variable)
        own->rendezvous = variable;
    if (rank_flags > 0 || placement.scheduler || own->rendezvous)
        complete(parser, &placement, own);
}
