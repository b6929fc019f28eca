// Finds the functions that the probe stands in front of.
#pragma once
#include <stdint.h>

// Hooks pass six registers on, so a fork that gave one of these functions a further argument still gets it.
typedef uintptr_t word;
typedef word (*entry)(word, word, word, word, word, word);

enum hook { ALLOCATE, PASS, DRAIN, RELEASE, SPLIT, SET_ASYNC, COPY, WAIT, EVENT_WAIT, HOOKS };
extern const char *const hook_names[HOOKS];

// What the code at `caller` would have called without the probe.
entry original(enum hook hook, void *caller);

// A handle for dlsym. It is never closed, so the library stays loaded.
void *library_at(void *address);
