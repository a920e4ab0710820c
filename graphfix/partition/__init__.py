"""Decides what runs on the NPU and what on the CPU, and cuts the network accordingly."""
