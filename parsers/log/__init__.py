"""The stderr and stdout of llama.cpp, its forks and the instrumented kernels."""
