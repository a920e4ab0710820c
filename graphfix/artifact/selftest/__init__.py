"""A kit of small networks to run on a board, which shows where its NPU first differs from the simulation."""
