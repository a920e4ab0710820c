"""Arm's compiler for the Ethos-N, and what it makes of a stage."""
