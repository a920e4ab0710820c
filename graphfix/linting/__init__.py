"""Tells what would keep a model off the NPU, by running the real passes and partitioner without data."""
