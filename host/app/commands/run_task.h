/* Runs one rank's part of a benchmark or a training job in this process. */
#pragma once

#include "app/jobs/task.h"
#include "app/records/event.h"

/* Fills `outcome`, which must be all zeros. After an error, `outcome` has the failure. */
thorring_status run_task(struct task *task, struct outcome *outcome, struct error *error);
