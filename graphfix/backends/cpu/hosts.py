"""The toolchain for a board's CPU."""

AARCH64_COMPILER = "aarch64-linux-gnu-g++"
AARCH64_TRIPLE = "aarch64-linux-gnu"
