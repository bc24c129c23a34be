"""Rounds a model onto a format's grid: plainly, or calibrated on a text."""
