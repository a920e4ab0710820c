"""Measure a model: task metrics, and agreement with the source model."""
