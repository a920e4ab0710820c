"""Searches that choose a plan from measurements on the calibration data."""
