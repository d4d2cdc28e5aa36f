#include "app/jobs/train/model.h"

#include "program/workload.h"

#include <string.h>

HOST_DEVICE uint64_t learn_as(struct model_step model_step, thorring_dtype dtype)
{
    const uint64_t whole = model_step.count / MODEL_FEATURES;
    uint64_t loss = 0;
    for (uint64_t model = 0; model < whole; model++)
        loss += model_learn(&model_step, dtype, model, MODEL_FEATURES);
    return loss + (model_step.count % MODEL_FEATURES
                       ? model_learn(&model_step, dtype, whole, model_features(&model_step, whole))
                       : 0);
}

HOST_DEVICE void apply_as(struct model_step model_step, thorring_dtype dtype)
{
    for (uint64_t index = 0; index < model_step.count; index++)
        model_apply(&model_step, dtype, index);
}

/* Each case makes the type a constant, so that its loop is compiled for it alone. */
WIDEST_VECTORS static uint64_t learn_on_cpu(const struct model_step *model_step)
{
    return model_step->dtype == THORRING_BF16  ? learn_as(*model_step, THORRING_BF16)
           : model_step->dtype == THORRING_F16 ? learn_as(*model_step, THORRING_F16)
                                               : learn_as(*model_step, THORRING_F32);
}

WIDEST_VECTORS static void apply_on_cpu(const struct model_step *model_step)
{
    if (model_step->dtype == THORRING_BF16)
        apply_as(*model_step, THORRING_BF16);
    else if (model_step->dtype == THORRING_F16)
        apply_as(*model_step, THORRING_F16);
    else
        apply_as(*model_step, THORRING_F32);
}

thorring_status model_step_begin(const struct model_step *model_step, bool on_gpu,
                                 struct error *error)
{
    if (on_gpu)
        return workload_begin(model_step, error);
    memset(model_step->parameters, 0, model_step->count * thorring_dtype_bytes(model_step->dtype));
    return THORRING_OK;
}

thorring_status model_step_learn(const struct model_step *model_step, bool on_gpu, double *loss,
                                 struct error *error)
{
    uint64_t units = on_gpu ? 0 : learn_on_cpu(model_step);
    if (on_gpu)
        TRY(workload_learn(model_step, &units, error));
    *loss = (double)units / LOSS_UNITS / (double)divide_up(model_step->count, MODEL_FEATURES);
    return THORRING_OK;
}

thorring_status model_step_apply(const struct model_step *model_step, bool on_gpu,
                                 struct error *error)
{
    if (on_gpu)
        return workload_apply(model_step, error);
    apply_on_cpu(model_step);
    return THORRING_OK;
}
