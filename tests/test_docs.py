"""Runs the samples on every page of the manual, in a scratch folder that has `models/`."""

import re
import shlex
import shutil
import sys
import tomllib
import types
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.commands import graphfix

from graphfix.cli import make_parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REGENERATE = "graphfix rule --all > docs/rules.md && graphfix passes --all > docs/passes.md"


def blocks(page, *languages):
    """Each block's first line number and its text. An indented block has the language ""."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    code = [token for token in tokens if token.type in ("fence", "code_block")]
    return [(token.map[0] + 1, token.content) for token in code if token.info.strip() in languages]


def pages_with(*languages):
    cases = []
    for page in PAGES:
        if found := blocks(page, *languages):
            needs_torch = any("import torch" in code for _, code in found)
            cases.append(pytest.param(page, id=page.name, marks=[pytest.mark.torch] if needs_torch else []))
    return pytest.mark.parametrize("page", cases)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch, models):
    shutil.copytree(models, tmp_path / "models")
    monkeypatch.chdir(tmp_path)


@pages_with("python", "py")
def test_python_samples_run(page, request, monkeypatch):
    """A page's blocks run in order as one module. Tests that they define run too."""
    samples = blocks(page, "python", "py")
    text = "".join(code for _, code in samples)
    if '"build' in text and "compile(" not in text:  # As the README's first command leaves it.
        shutil.copytree(request.getfixturevalue("demo_build"), "build")
    module = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    for line, code in samples:
        exec(compile("\n" * line + code, page, "exec"), vars(module))
    for name, test in vars(module).items():
        if name.startswith("test_"):
            test()


@pages_with("console")
def test_sessions_print_what_they_show(page):
    """A line of "..." stands for any lines."""
    for _, session in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ graphfix (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            result = graphfix(*shlex.split(command, comments=True))
            pattern = "".join("(?:.*\n)*" if line == "...\n" else re.escape(line) for line in shown.splitlines(True))
            assert result.status != 2, result.err
            assert re.fullmatch(pattern, result.err + result.out), f"graphfix {command}\n{result.err}{result.out}"


@pages_with("", "sh", "bash", "shell")
def test_other_commands_have_real_flags(page):
    for _, code in blocks(page, "", "sh", "bash", "shell"):
        for command in re.findall(r"^(?:\$ |\w+=\S+ )*graphfix ((?:(?! [>|&]).)*)", code.replace("\\\n", ""), re.M):
            make_parser()[0].parse_args(shlex.split(command, comments=True))


@pages_with("toml")
def test_settings_samples_are_accepted(page):
    for _, code in blocks(page, "toml"):
        if "project" not in tomllib.loads(code):
            Path("graphfix.toml").write_text(code, "utf-8")
            assert graphfix("targets").err == ""


@pytest.mark.parametrize(("command", "name"), [("rule", "rules.md"), ("passes", "passes.md")])
def test_the_references_are_current(command, name):
    is_current = graphfix(command, "--all").out == (ROOT / "docs" / name).read_text("utf-8")
    assert is_current, f"regenerate them: {REGENERATE}"
