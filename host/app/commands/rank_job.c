#include "app/commands/rank_job.h"

#include "app/analysis/step_time.h"
#include "app/jobs/train/trainer.h"

#include <stdlib.h>

thorring_status run_rank_job(struct benchmark_plan *plan, struct outcome *outcome,
                             struct error *error)
{
    if (plan->options->command == COMMAND_TRAIN)
        return train_rank(plan, outcome, error);
    struct measurements *measured = allocate_zeroed(sizeof *measured);
    const thorring_status status = benchmark_run(plan, outcome, measured, error);
    if (status == THORRING_OK)
        analyse_measurements(outcome->result, measured);
    free(measured);
    return status;
}
