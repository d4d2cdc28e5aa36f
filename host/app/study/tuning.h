/* Chooses among the settings that the study tried for nccl-tuned, and says how to reuse them. */
#pragma once

#include "app/records/study.h"
#include "app/render/terminal.h"

#define TOPOLOGY_FILE "nccl-topology.xml"
#define DEFAULT_SETTINGS "its own settings"

/* The fastest result of the tune part that was right, or NULL. */
const struct result *best_tuning(const struct study *study);
/* The result's --nccl- flags with spaces between them, or `otherwise` if it has none. */
struct remark tuning_flags(const struct result *result, const char *otherwise);
/* Prints the choice, and shell commands that apply it to any NCCL program. Accepts NULL. */
void print_tuning(const struct result *best, FILE *stream);
