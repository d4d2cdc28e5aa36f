#include "app/launch/shaping_choice.h"

#include "app/launch/network.h"

static bool is_local(const struct options *options)
{
    return !options->hostfile && !options->hosts && !options->config.rendezvous;
}

static enum shaping best_shaping(const struct options *options, unsigned world)
{
    bool is_capped = false;
    for (unsigned rank = 0; rank < world && rank < THORRING_MAX_RANKS; rank++)
        is_capped |= shaping_rate_of(options, rank) > 0;
    if (!is_capped || world == 1)
        return SHAPING_NONE;
    if (options->asked_shaping == ASKED_PACING)
        return SHAPING_PACING;
    if (is_local(options))
        return network_is_available() ? SHAPING_PRIVATE : SHAPING_PACING;
    return options->sudo ? SHAPING_HOSTS : SHAPING_PACING;
}

static const char *why_not_kernel(const struct options *options)
{
    if (options->asked_shaping == ASKED_PACING)
        return "NCCL cannot pace itself, and --shaping is pacing";
    if (is_local(options))
        return "kernel shaping needs private network namespaces, which need iproute2 and either "
               "root or unprivileged user namespaces";
    return "kernel shaping changes the hosts' qdiscs while the job runs, so it needs --sudo";
}

thorring_status shaping_choose(struct options *options, unsigned world, struct error *error)
{
    for (unsigned rank = world; rank < THORRING_MAX_RANKS; rank++)
        if (options->ranks_named[rank] || options->late_ms[rank])
            return FAIL(error, THORRING_INVALID_ARGUMENT,
                        "--link-rate or --late names rank %u, but the ranks are 0 to %u", rank,
                        world - 1);
    options->shaping = best_shaping(options, world);
    if (options->shaping != SHAPING_PACING)
        return THORRING_OK;

    error_format(&options->needs_kernel, THORRING_UNAVAILABLE, "%s", why_not_kernel(options));
    bool names_nccl = false;
    for (unsigned i = 0; i < options->engine_count && options->engines_named; i++)
        names_nccl |= engine_is_nccl(options->engines[i]);
    if (names_nccl || options->asked_shaping == ASKED_KERNEL)
        return FAIL(error, THORRING_UNAVAILABLE, "the link rate cannot be enforced%s: %s",
                    names_nccl ? " on NCCL" : "", options->needs_kernel.message);
    return THORRING_OK;
}
