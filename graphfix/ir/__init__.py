"""Graphs: loading, inspecting, editing and running them. Knows of no pass and no target."""
