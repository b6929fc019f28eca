"""Predicts speed and GPU memory under other flags, from whatever runs the input holds."""

from moetrace.analyses.prediction.grid import speed_grid
from moetrace.analyses.prediction.predicting import Gain, Predictor, predictor
from moetrace.analyses.prediction.speeds import Speedup

__all__ = ["Gain", "Predictor", "Speedup", "predictor", "speed_grid"]
