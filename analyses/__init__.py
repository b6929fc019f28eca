"""Frames to frames and verdicts, with no files and no printing."""
