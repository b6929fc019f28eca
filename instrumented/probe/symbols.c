#define _GNU_SOURCE
#include "symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stddef.h>

const char *const hook_names[HOOKS] = {
    [ALLOCATE] = "ggml_backend_sched_alloc_graph",
    [PASS] = "ggml_backend_sched_graph_compute_async",
    [DRAIN] = "ggml_backend_sched_synchronize",
    [RELEASE] = "ggml_backend_sched_free",
    [SPLIT] = "ggml_backend_graph_compute_async",
    [SET_ASYNC] = "ggml_backend_tensor_set_async",
    [COPY] = "ggml_backend_tensor_copy",
    [WAIT] = "ggml_backend_synchronize",
    [EVENT_WAIT] = "ggml_backend_event_synchronize",
};

enum { SITES = 16 };
static _Atomic(entry) global[HOOKS];
static _Thread_local struct {
    struct { void *caller; entry function; } site[SITES];
    unsigned count;
} local[HOOKS];

static void *loaded(const char *file) { return file && *file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL; }

void *library_at(void *address) {
    Dl_info found;
    return dladdr(address, &found) ? loaded(found.dli_fname) : NULL;
}

static entry defined_in(void *library, enum hook hook) {
    if (!library || library == library_at((void *)original)) return NULL;
    return (entry)dlsym(library, hook_names[hook]);
}

struct cursor { int skip; const char *file; };

static int advance(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct cursor *cursor = data;
    cursor->file = object->dlpi_name;
    return cursor->skip-- == 0;
}

// One walk for each library, because dlopen inside the walk's callback could deadlock.
static entry defined_anywhere(enum hook hook) {
    for (int index = 0;; index++) {
        struct cursor cursor = {index, NULL};
        if (!dl_iterate_phdr(advance, &cursor)) return NULL;
        entry function = defined_in(loaded(cursor.file), hook);
        if (function) return function;
    }
}

static word absent(word a, word b, word c, word d, word e, word f) { return (a | b | c | d | e | f) & 0; }

entry original(enum hook hook, void *caller) {
    entry function = global[hook];
    if (function) return function;
    for (int index = 0; index < SITES; index++)
        if (local[hook].site[index].caller == caller) return local[hook].site[index].function;
    if ((function = (entry)dlsym(RTLD_NEXT, hook_names[hook]))) {
        library_at((void *)function);
        return global[hook] = function;
    }
    // Python's bindings open ggml privately, out of RTLD_NEXT's sight, and a process may hold several copies.
    // After a tail call the caller is some other library, and the first copy has to do.
    if (!(function = defined_in(library_at(caller), hook)) && !(function = defined_anywhere(hook))) return absent;
    unsigned index = local[hook].count++ % SITES;
    local[hook].site[index].caller = caller;
    return local[hook].site[index].function = function;
}
