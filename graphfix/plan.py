"""`Plan`, where programs written for commit 059acab import it."""

from graphfix.config.plan import Plan

__all__ = ["Plan"]
