/* Private anonymous memory on huge pages: the kind that sockets read and write fastest. */
#pragma once

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

thorring_status pages_map(uint64_t bytes, void **memory, struct error *error);
/* Makes every page resident now, so that no step pays for it. */
void pages_touch(void *memory, uint64_t bytes);
void pages_unmap(void *memory, uint64_t bytes);
/* Returns the number of bytes that pages_map() really maps. */
uint64_t pages_round_up(uint64_t bytes);

#ifdef __cplusplus
}
#endif
