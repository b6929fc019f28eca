// Builds lines and appends them to the recording's files. docs/recording.md describes the lines.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum file { LOG, ROUTING, FILES };
typedef struct { char *bytes; size_t length, capacity; bool failed; } text;

void add_bytes(text *to, const char *bytes, size_t count);
void add(text *to, const char *characters);
void add_number(text *to, const char *before, int64_t number);
// Characters that would end a field become underscores.
void add_word(text *to, const char *before, const char *characters);
void begin_line(text *to, const char *event);
void end_line(text *to);

// False if the file was not asked for, or after a write to it has failed.
bool can_write(enum file file);
// Empties `from`. It is one write, so the lines of several threads and processes do not mix.
void append_to(enum file file, text *from);
void report_obstacle(const char *reason);
