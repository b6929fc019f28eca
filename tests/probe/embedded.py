"""A program that opens llama.cpp privately, as Python's bindings do. Arguments: DRIVER MODEL SCENARIO."""

import ctypes
import os
import resource
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

DRIVER = """
#include <llama.h>
void *load(const char *path) {
    llama_backend_init();
    return llama_model_load_from_file(path, llama_model_default_params());
}
void *start(void *model) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_threads = parameters.n_threads_batch = 1;
    return llama_init_from_model(model, parameters);
}
int next(void *context, int token) {
    llama_memory_clear(llama_get_memory(context), false);
    if (llama_decode(context, llama_batch_get_one(&token, 1))) return -1;
    float *logits = llama_get_logits(context);
    int best = 0;
    for (int index = 0; index < llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context))); index++)
        if (logits[index] > logits[best]) best = index;
    return best;
}
"""


class Program:
    def __init__(self, driver, model):
        self.library = ctypes.CDLL(driver, ctypes.RTLD_LOCAL)
        self.library.load.restype = self.library.start.restype = ctypes.c_void_p
        self.model = ctypes.c_void_p(self.library.load(model.encode()))

    def start(self):
        return ctypes.c_void_p(self.library.start(self.model))

    def generate(self, context, count=20):
        return sum(self.library.next(context, 260 + step % 50) for step in range(count))


def threads(program):
    with ThreadPoolExecutor(4) as pool:
        print(list(pool.map(program.generate, [program.start() for _ in range(4)])))


def fork(program):
    context = program.start()
    program.generate(context)
    if child := os.fork():
        os.waitpid(child, 0)
    print(program.generate(context), flush=True)


def reused_descriptors(program):
    context = program.start()
    program.generate(context)
    os.closerange(3, 100)
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
        print(program.generate(context), first.seek(0, os.SEEK_END), second.seek(0, os.SEEK_END))


def killed(program):
    print(program.generate(program.start()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def long(program):
    context, peaks = program.start(), []
    for count in (100, 2000):
        program.generate(context, count)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print(peaks[1] - peaks[0])


if __name__ == "__main__":
    globals()[sys.argv[3]](Program(*sys.argv[1:3]))
