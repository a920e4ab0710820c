"""Passes that make a network smaller."""
