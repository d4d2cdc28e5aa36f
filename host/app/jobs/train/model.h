/* The model's operations, on either device. */
#pragma once

#include "base/error.h"
#include "program/model.h"

/* Sets the parameters to zero. */
thorring_status model_step_begin(const struct model_step *model_step, bool on_gpu,
                                 struct error *error);
/* Writes the gradient of the model_step's batch, and gives that batch's mean loss. */
thorring_status model_step_learn(const struct model_step *model_step, bool on_gpu, double *loss,
                                 struct error *error);
thorring_status model_step_apply(const struct model_step *model_step, bool on_gpu,
                                 struct error *error);
