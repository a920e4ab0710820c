"""Passes that replace what a target lacks with something close to it."""
