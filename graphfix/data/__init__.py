"""Turn image folders and array files into model inputs."""
