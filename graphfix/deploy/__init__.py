"""Turns a build into a CMake project with a C library. `runtime/` is the part that is the same for every model."""
