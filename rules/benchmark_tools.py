"""The programs that time a whole model, as the frames' `tool` column names them."""

LLAMA_BENCH = "llama-bench"
SWEEP_BENCH = "llama-sweep-bench"
BATCHED_BENCH = "llama-batched-bench"
