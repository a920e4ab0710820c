"""Takes a build to a board, over ssh or in a folder, and reads what the board answers."""
