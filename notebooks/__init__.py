"""Investigations for JupyterLab, copied out by `moetrace lab`."""
