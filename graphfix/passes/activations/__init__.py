"""Replaces smooth activations: what can stand for one, how that is fitted, and what it costs."""
