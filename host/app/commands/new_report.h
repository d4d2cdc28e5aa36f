/* Starts the report of a command that runs jobs. */
#pragma once

#include "app/config/options.h"
#include "app/records/report.h"

/* The report's reason for leaving NCCL out after the ring has run on the CPU. */
#define NCCL_NEEDS_GPUS "NCCL needs an NVIDIA GPU on every rank, and this job runs on the CPU"

/* Returns a report with the command's label and settings, and no results yet. */
struct report new_report(const struct options *options, unsigned world);
