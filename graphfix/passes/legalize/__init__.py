"""Exact passes that write what a target refuses with what it takes."""
