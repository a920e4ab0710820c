"""Native libraries for the CPU stages."""
