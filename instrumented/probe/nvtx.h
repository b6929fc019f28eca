// NVTX ranges in the domain moetrace-probe. Without a profiler these do nothing.
#pragma once
#include <stdint.h>

// The range is named like "split pass=12 split=3". A negative `split` is left out.
void push_range(const char *kind, int64_t pass, int split);
void pop_range(void);
