"""From quantized stages to the files that a board takes, and the compilers that make them."""
