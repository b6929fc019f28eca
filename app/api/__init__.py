"""The functions of the public API, and their results."""
