"""Exact passes that make a network faster, or better suited to int8."""
