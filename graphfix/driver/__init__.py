"""The public functions, and the order of the work. They read `Options`, and give each step what it needs."""
