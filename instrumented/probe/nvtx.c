// NVTX has no library to link: a profiler names one of its own, which fills in the client's function pointers.
#include "nvtx.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLBACKS_TABLE = 1, VERSION_TABLE = 3, NVTX_VERSION = 3, ASCII_MESSAGE = 1 };
enum { MODULES = 8, FUNCTIONS = 64, DOMAIN_MODULE = 5, PUSH = 4, POP = 5, CREATE_DOMAIN = 12 };
// How many functions each module has; 0 for those that the probe does not offer.
static const unsigned module_sizes[MODULES] = {[1] = 16, [DOMAIN_MODULE] = 16};

struct attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char *message;
};

static void *functions[MODULES][FUNCTIONS], **slots[MODULES][FUNCTIONS], *domain;

static int module_table(int module, void ****table, unsigned *size) {
    if (module < 0 || module >= MODULES || !module_sizes[module]) return 0;
    for (unsigned index = 1; index < module_sizes[module]; index++) slots[module][index] = &functions[module][index];
    if (table) *table = slots[module];
    if (size) *size = module_sizes[module];
    return 1;
}

static void ignore_version(uint32_t version) { (void)version; }

static const void *export_table(uint32_t id) {
    static const struct { size_t size; void *get; } callbacks = {sizeof callbacks, (void *)module_table};
    static const struct { size_t size; uint32_t version, reserved; void *set; } version = {
        sizeof version, NVTX_VERSION, 0, (void *)ignore_version};
    return id == CALLBACKS_TABLE ? (const void *)&callbacks : id == VERSION_TABLE ? (const void *)&version : NULL;
}

static void connect_profiler(void) {
    const char *path = getenv("NVTX_INJECTION64_PATH");
    void *profiler = path ? dlopen(path, RTLD_LAZY) : NULL, **filled = functions[DOMAIN_MODULE];
    int (*initialize)(const void *(*)(uint32_t)) = profiler ? dlsym(profiler, "InitializeInjectionNvtx2") : NULL;
    if (initialize && initialize(export_table) && filled[PUSH] && filled[POP] && filled[CREATE_DOMAIN])
        domain = ((void *(*)(const char *))filled[CREATE_DOMAIN])("moetrace-probe");
}

void push_range(const char *kind, int64_t pass, int split) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, connect_profiler);
    if (!domain) return;
    char name[80];
    int length = snprintf(name, sizeof name, "%s pass=%" PRId64, kind, pass);
    if (split >= 0) snprintf(name + length, sizeof name - length, " split=%d", split);
    struct attributes range = {NVTX_VERSION, sizeof range, .message_type = ASCII_MESSAGE, .message = name};
    ((int (*)(void *, const struct attributes *))functions[DOMAIN_MODULE][PUSH])(domain, &range);
}

void pop_range(void) {
    if (domain) ((int (*)(void *))functions[DOMAIN_MODULE][POP])(domain);
}
