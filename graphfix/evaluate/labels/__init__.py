"""Read labels in the formats that people keep them in."""
