#include "app/commands/shaping_choice.h"

#include "app/launch/network.h"

static bool is_local(const struct options *options)
{
    return !launch_is_remote(&options->launch) && !options->own_rank.rendezvous;
}

static enum shaping best_shaping(const struct options *options, unsigned world)
{
    bool is_capped = false;
    for (unsigned rank = 0; rank < world; rank++)
        is_capped |= shaping_rate_of(&options->job.caps, rank) > 0;
    if (!is_capped || world == 1)
        return SHAPING_NONE;
    if (options->job.caps.requested == REQUESTED_PACING)
        return SHAPING_PACING;
    if (is_local(options))
        return network_is_available() ? SHAPING_PRIVATE : SHAPING_PACING;
    return options->launch.sudo ? SHAPING_HOSTS : SHAPING_PACING;
}

const char *why_not_kernel_shaping(const struct options *options)
{
    if (options->job.caps.requested == REQUESTED_PACING)
        return "NCCL cannot pace itself, and --shaping is pacing";
    if (is_local(options))
        return "kernel shaping needs private network namespaces, which need iproute2 and either "
               "root or unprivileged user namespaces";
    return "kernel shaping changes the hosts' qdiscs while the job runs, so it needs --sudo";
}

static thorring_status check_ranks(const char *flag, const struct rank_values *values,
                                   unsigned world, struct error *error)
{
    LIST_FOR_EACH(entry, values->given)
        if (entry->rank >= world)
            return FAIL(error, THORRING_INVALID_ARGUMENT,
                        "--%s names rank %u, but the ranks are 0 to %u", flag, entry->rank,
                        world - 1);
    return THORRING_OK;
}

thorring_status shaping_choose(struct options *options, unsigned world, struct error *error)
{
    struct link_caps *caps = &options->job.caps;
    TRY(check_ranks("link-rate", &caps->rank_rates_bps, world, error));
    TRY(check_ranks("late", &options->job.late_ms, world, error));
    caps->shaping = best_shaping(options, world);
    const bool names_nccl = options->engines.are_named && engines_include_nccl(&options->engines);
    if (caps->shaping == SHAPING_PACING && (names_nccl || caps->requested == REQUESTED_KERNEL))
        return FAIL(error, THORRING_UNAVAILABLE, "the link rate cannot be enforced%s: %s",
                    names_nccl ? " on NCCL" : "", why_not_kernel_shaping(options));
    return THORRING_OK;
}
