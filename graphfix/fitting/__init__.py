"""Regressions and activation fits, which passes and the quantizer call."""
