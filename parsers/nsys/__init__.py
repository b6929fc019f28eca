"""Nsight Systems reports and their exports."""
