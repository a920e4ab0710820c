"""Reads the user's text and YAML files."""

from pathlib import Path
from typing import Any

import yaml

from graphfix.errors import GraphfixError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise GraphfixError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise GraphfixError(f"Cannot read {path}: {error.strerror}.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so that a class called "no" or "on" stays a name.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise GraphfixError(f"Cannot read {path} as YAML: {' '.join(str(error).split())}") from error
    return document if isinstance(document, dict) else {}
