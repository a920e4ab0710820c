"""Passes that bring the many spellings of an operation to one."""
