"""The folder that a build delivers: writing it whole, and running what it holds."""

from graphfix.artifact.reader import Build, open_build

__all__ = ["Build", "open_build"]
