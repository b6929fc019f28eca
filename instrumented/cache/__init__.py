"""Experts in host memory behind a GPU cache: the legacy path, grouped decode and the early router."""
