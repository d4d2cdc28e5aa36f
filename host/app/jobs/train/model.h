/* Runs the model of program/model.h on the CPU or the GPU. */
#pragma once

#include "base/error.h"
#include "program/model.h"

/* Sets the parameters to zero. */
thorring_status model_step_begin(const struct model_step *model_step, bool on_gpu,
                                 struct error *error);
/* Computes the gradient for one batch, and that batch's mean loss. */
thorring_status model_step_learn(const struct model_step *model_step, bool on_gpu, double *loss,
                                 struct error *error);
/* Updates the parameters from the gradient. */
thorring_status model_step_apply(const struct model_step *model_step, bool on_gpu,
                                 struct error *error);
