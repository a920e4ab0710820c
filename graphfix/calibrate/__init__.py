"""Runs a network on the calibration samples, for all that passes and the quantizer measure."""
