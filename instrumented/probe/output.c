#define _GNU_SOURCE
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const variables[FILES] = {[LOG] = "MOETRACE_PROBE_LOG", [ROUTING] = "MOETRACE_PROBE_ROUTING"};
static _Atomic(const char *) paths[FILES];
static rlim_t size_limit = RLIM_INFINITY;

__attribute__((constructor)) static void read_settings(void) {
    for (int file = 0; file < FILES; file++) {
        const char *path = getenv(variables[file]);
        paths[file] = path ? strdup(path) : NULL;
    }
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit)) size_limit = limit.rlim_cur;
}

void add_bytes(text *to, const char *bytes, size_t count) {
    if (to->length + count > to->capacity) {
        size_t capacity = 2 * (to->length + count);
        char *larger = realloc(to->bytes, capacity);
        if (!larger) {
            to->failed = true;
            return;
        }
        to->bytes = larger;
        to->capacity = capacity;
    }
    if (count) memcpy(to->bytes + to->length, bytes, count);
    to->length += count;
}

void add(text *to, const char *characters) { add_bytes(to, characters, strlen(characters)); }

// Several times faster than snprintf, and a prompt's routing has millions of numbers.
void add_number(text *to, const char *before, int64_t number) {
    char digits[24], *first = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do *--first = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0) *--first = '-';
    add(to, before);
    add_bytes(to, first, digits + sizeof digits - first);
}

void add_word(text *to, const char *before, const char *characters) {
    add(to, before);
    size_t start = to->length;
    add(to, characters ? characters : "");
    for (size_t at = start; at < to->length; at++)
        if (to->bytes[at] <= ' ' || to->bytes[at] > '~' || strchr("=:,;", to->bytes[at])) to->bytes[at] = '_';
}

void begin_line(text *to, const char *event) {
    add(to, "[moetrace-probe] v=1 event=");
    add(to, event);
    add_number(to, " pid=", getpid());
}

void end_line(text *to) { add(to, ";\n"); }

bool can_write(enum file file) { return paths[file] != NULL; }

// A write that starts at `ulimit -f` would kill the program. One that starts before it is only cut short.
static bool has_room(int descriptor) {
    struct stat status;
    return size_limit == RLIM_INFINITY || (!fstat(descriptor, &status) && (rlim_t)status.st_size < size_limit);
}

// The file is opened for each write: a program may close a descriptor of ours, and reuse its number.
// It is never created, so a process that outlives the recording writes nothing.
void append_to(enum file file, text *from) {
    const char *path = paths[file];
    int saved = errno;
    if (path && from->length && !from->failed) {
        int descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        if (descriptor < 0 || !has_room(descriptor) ||
            write(descriptor, from->bytes, from->length) != (ssize_t)from->length)
            paths[file] = NULL;
        if (descriptor >= 0) close(descriptor);
    }
    from->length = 0;
    from->failed = false;
    errno = saved;
}

void report_obstacle(const char *reason) {
    text line = {0};
    begin_line(&line, "obstacle");
    add_word(&line, " reason=", reason);
    end_line(&line);
    append_to(LOG, &line);
    free(line.bytes);
}
