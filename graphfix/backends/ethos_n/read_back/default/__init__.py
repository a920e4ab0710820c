"""The output of driver 23.02's default compiler: one command for each pass."""
