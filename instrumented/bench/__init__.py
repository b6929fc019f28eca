"""`moetrace bench`: times the expert matmul with cold weights, as ggml's baseline was timed."""
