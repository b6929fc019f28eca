"""The layers of a MoE model: their sizes, weights, routers and forward pass. The cache and the stack build on them."""
