/* Runs a test's body as a job of real processes on loopback. */
#pragma once

#include "base/base.h"
#include "thorring.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

/* For use in a rank, where cmocka's assertions cannot reach the test. */
#define EXPECT(condition) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, #condition))
#define EXPECT_OK(call) EXPECT((call) == THORRING_OK)
#define EXPECT_SAID(text) EXPECT(strstr(thorring_last_error(), text))

_Noreturn void rank_fail(const char *file, int line, const char *condition);

/* Each rank gets `config` with its rank, the rendezvous and a secret filled in. */
void ranks_run(thorring_config config, void (*body)(thorring_config *config));

/* Waits for every rank, without using thorring. Call it between a call that must succeed and one
 * that must fail. Otherwise a slow rank may still be in the first call when the second one fails
 * elsewhere, and its first call then fails too. */
void ranks_meet(void);

/* A configuration for the CPU device. */
thorring_config ranks_config(int world);
thorring_comm *rank_join(const thorring_config *config);
