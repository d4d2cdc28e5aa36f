#include "app/jobs/train/model.h"

#include "program/workload.h"

#include <string.h>

HOST_DEVICE uint64_t learn_as(struct model_step step, thorring_dtype dtype)
{
    const uint64_t full_models = step.count / MODEL_FEATURES;
    uint64_t loss = 0;
    for (uint64_t model = 0; model < full_models; model++)
        loss += model_learn(&step, dtype, model, MODEL_FEATURES);
    return loss + (step.count % MODEL_FEATURES
                       ? model_learn(&step, dtype, full_models, model_features(&step, full_models))
                       : 0);
}

HOST_DEVICE void apply_as(struct model_step step, thorring_dtype dtype)
{
    for (uint64_t index = 0; index < step.count; index++)
        model_apply(&step, dtype, index);
}

/* Passes the type as a constant, so that the compiler makes a loop for each type. */
WIDEST_VECTORS static uint64_t learn_on_cpu(const struct model_step *step)
{
    return step->dtype == THORRING_BF16  ? learn_as(*step, THORRING_BF16)
           : step->dtype == THORRING_F16 ? learn_as(*step, THORRING_F16)
                                         : learn_as(*step, THORRING_F32);
}

WIDEST_VECTORS static void apply_on_cpu(const struct model_step *step)
{
    if (step->dtype == THORRING_BF16)
        apply_as(*step, THORRING_BF16);
    else if (step->dtype == THORRING_F16)
        apply_as(*step, THORRING_F16);
    else
        apply_as(*step, THORRING_F32);
}

thorring_status model_step_begin(const struct model_step *step, bool on_gpu, struct error *error)
{
    if (on_gpu)
        return workload_begin(step, error);
    memset(step->parameters, 0, step->count * thorring_dtype_bytes(step->dtype));
    return THORRING_OK;
}

thorring_status model_step_learn(const struct model_step *step, bool on_gpu, double *loss,
                                 struct error *error)
{
    uint64_t units = on_gpu ? 0 : learn_on_cpu(step);
    if (on_gpu)
        TRY(workload_learn(step, &units, error));
    *loss = (double)units / LOSS_UNITS / (double)divide_up(step->count, MODEL_FEATURES);
    return THORRING_OK;
}

thorring_status model_step_apply(const struct model_step *step, bool on_gpu, struct error *error)
{
    if (on_gpu)
        return workload_apply(step, error);
    apply_on_cpu(step);
    return THORRING_OK;
}
