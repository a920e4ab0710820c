"""What import-linter cannot check of the architecture."""

import ast
from pathlib import Path

import graphfix

PACKAGE = Path(graphfix.__file__).parent


def nodes_outside(*packages):
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0] not in packages:
            yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def test_few_modules_lie_loose():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "__main__", "errors", "testing"}


def test_only_targets_and_back_ends_ask_for_the_compiler_or_its_numbers():
    asked = ("compiler", "compiler_options", "float16_opset", "deconv_scales")
    assert [name for name, node in nodes_outside("targets", "backends") if getattr(node, "attr", "") in asked] == []


def test_only_the_command_line_prints_exits_or_changes_the_process():
    effects = ("print", "SystemExit", "exit", "dup2", "threadpool_limits", "meta_path", "chdir")
    used = [
        (name, getattr(node, "id", getattr(node, "attr", ""))) for name, node in nodes_outside("cli", "__main__.py")
    ]
    assert [(name, word) for name, word in used if word in effects] == []


def test_every_exported_name_resolves():
    assert all(getattr(graphfix, name) is not None for name in graphfix.__all__)
