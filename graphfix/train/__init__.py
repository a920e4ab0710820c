"""Training, and the only code that imports torch. This file does not, so it can say when torch is missing."""

import os
from importlib.util import find_spec

from graphfix.errors import GraphfixError


def require_torch(purpose: str) -> None:
    if find_spec("torch") is None:
        raise GraphfixError(f"{purpose} needs PyTorch, which is not installed; run `pip install 'graphfix[train]'`")


def is_first_process() -> bool:
    """False for the others that torchrun started."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"
