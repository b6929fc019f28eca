"""Explains which Mixture-of-Experts fast paths stayed dormant."""
