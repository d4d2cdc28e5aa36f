#include "app/config/shaping.h"

#include "app/launch/network.h"

uint64_t shaping_rate_of(const struct options *options, unsigned rank)
{
    return options->ranks_named[rank] ? options->rank_rates_bps[rank] : options->link_rate_bps;
}

const char *shaping_name(enum shaping shaping)
{
    return shaping == SHAPING_NONE ? NULL : shaping == SHAPING_PACING ? "pacing" : "kernel";
}

thorring_status shaping_choose(struct options *options, unsigned world, struct error *error)
{
    bool capped = false;
    for (unsigned rank = 0; rank < THORRING_MAX_RANKS; rank++) {
        if (rank >= world && (options->ranks_named[rank] || options->late_ms[rank]))
            return FAIL(error, THORRING_INVALID_ARGUMENT,
                        "--link-rate or --late names rank %u, but the ranks are 0 to %u", rank,
                        world - 1);
        capped |= rank < world && shaping_rate_of(options, rank) > 0;
    }
    bool is_local = !options->hostfile && !options->hosts && !options->config.rendezvous;
    bool may_use_kernel = capped && options->asked_shaping != ASKED_PACING;
    options->shaping = !capped || world == 1                                  ? SHAPING_NONE
                       : may_use_kernel && is_local && network_is_available() ? SHAPING_PRIVATE
                       : may_use_kernel && !is_local && options->sudo         ? SHAPING_HOSTS
                                                                              : SHAPING_PACING;
    if (options->shaping != SHAPING_PACING)
        return THORRING_OK;

    error_format(&options->needs_kernel, THORRING_UNAVAILABLE, "%s",
                 !may_use_kernel ? "NCCL cannot pace itself, and --shaping is pacing"
                 : is_local ? "the kernel's shaping needs private network namespaces: iproute2, "
                              "and root or unprivileged user namespaces"
                            : "the kernel's shaping changes the hosts' queueing while the job "
                              "runs, and so needs --sudo");
    bool names_nccl = false;
    for (unsigned i = 0; i < options->engine_count && options->engines_named; i++)
        names_nccl |= engine_is_nccl(options->engines[i]);
    if (names_nccl || options->asked_shaping == ASKED_KERNEL)
        return FAIL(error, THORRING_UNAVAILABLE, "the link rate cannot be enforced%s: %s",
                    names_nccl ? " on NCCL" : "", options->needs_kernel.message);
    return THORRING_OK;
}
