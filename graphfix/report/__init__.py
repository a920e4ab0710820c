"""What graphfix tells the user about a model or a build."""
