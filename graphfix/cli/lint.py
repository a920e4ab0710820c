"""Find what would keep a model off the NPU.

Find what would keep a model off the NPU. Exits 1 on findings, and 2 if it could not check.

    graphfix lint model.onnx --target ethos-n78
"""

from __future__ import annotations

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli import option_flags
from graphfix.cli.printing import tell
from graphfix.config.messages import printable
from graphfix.errors import GraphfixError
from graphfix.linting import text as lint_text
from graphfix.linting.finding import SEVERITIES, Finding, is_at_least
from graphfix.linting.stages import SUFFIX as STAGE_SUFFIX

if TYPE_CHECKING:
    from graphfix.config.options import Options
    from graphfix.targets.base import Rule

FOUND, UNCHECKED = 1, 2
_FIXED = ".fixed.onnx"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="ONNX files, folders to search for them, or Ethos-N builds"
    )
    parser.add_argument("--format", choices=("text", "json", "sarif", "github"), default="text", help="default: text")
    parser.add_argument(
        "--fail-on",
        choices=(*SEVERITIES, "never"),
        default="error",
        help="the mildest severity that exits 1 (default: error)",
    )
    group = parser.add_argument_group("choosing findings", "A RULE is a code, the start of one, a rule's name or ALL.")
    option_flags.add_list_flag(group, "--select", "RULE,...", "report only these")
    option_flags.add_list_flag(group, "--ignore", "RULE,...", "do not report these")
    group.add_argument(
        "--suppress",
        action="append",
        type=_suppression,
        metavar="RULE=NODE",
        help="accept a rule at the nodes with this name, in which * is any text; repeat it for more",
    )
    group.add_argument("--baseline", type=Path, metavar="FILE", help="accept the findings in this file")
    group.add_argument("--update-baseline", action="store_true", help="write the present findings to the baseline")
    group = parser.add_argument_group("fixing")
    group.add_argument(
        "--fix", action=argparse.BooleanOptionalAction, help=f"write each model after the exact passes, as NAME{_FIXED}"
    )
    group.add_argument("-o", "--output", type=Path, metavar="FILE", help="where --fix writes its one model")
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)


def run(args: argparse.Namespace) -> int:
    gc.disable()  # Imports and graphs make many objects and little garbage; searching it costs a tenth of the run.
    try:
        return _lint_files(args)
    finally:
        gc.enable()
        atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "onnxsim" not in sys.modules:  # It would report its uncollected objects as leaks.
        gc.freeze()


def _lint_files(args: argparse.Namespace) -> int:
    from graphfix.driver.lint import lint
    from graphfix.linting.baseline import Baseline
    from graphfix.linting.model_rules import all_rules
    from graphfix.linting.selection import Selection
    from graphfix.targets import get_target

    options, files = option_flags.checked_options_from(args), _expand(args.files)
    rules = all_rules(get_target(options))
    accepted = {word: [node for w, node in args.suppress if w == word] for word, _ in args.suppress or ()}
    selection = Selection.of(rules, args.select or (), args.ignore or (), accepted)
    if args.output and not (args.fix and len(files) == 1):
        raise GraphfixError("--output names the model that --fix writes, for one FILE; redirect the report with >")
    if args.update_baseline and not args.baseline:
        raise GraphfixError("--update-baseline needs --baseline FILE")
    is_new = args.update_baseline and not args.baseline.exists()
    baseline = args.baseline and (Baseline(args.baseline) if is_new else Baseline.read(args.baseline))

    found: list[Finding] = []
    failures: dict[str, str] = {}
    for index, file in enumerate(files):
        if index:
            gc.collect()  # The last model's graph is all cycles.
        try:
            findings = lint(file, options)
            kept = list(filter(selection.keeps, findings))
            found += kept
            if args.fix and not file.lower().endswith(STAGE_SUFFIX):
                unwanted = {f.fix for f in findings if f.fix} - {f.fix for f in kept}
                fixing = replace(options, skip=[*options.skip, *unwanted])
                _fix(Path(file), args.output or Path(file).with_suffix(_FIXED), fixing, files)
        except GraphfixError as error:
            failures[file] = str(error)
            tell(f"error: {printable(str(error))}")
    checked = [file for file in files if file not in failures]
    if args.update_baseline and not failures:
        baseline = baseline.updated(checked, found)
        baseline.write()
    new = [finding for finding in found if not (baseline and baseline.holds(finding))]
    totals = [lint_text.totals(new, len(checked), len(found) - len(new))] if checked else []
    for line in _report(args.format, new, rules, failures, totals):
        print(line)
    if failures:
        return UNCHECKED
    return FOUND if args.fail_on != "never" and any(is_at_least(f.severity, args.fail_on) for f in new) else 0


def _report(
    style: str, findings: Sequence[Finding], rules: Sequence[Rule], failures: dict[str, str], totals: list[str]
) -> list[str]:
    if style == "text":
        return lint_text.as_text(findings) + totals
    if style == "github":
        return [*lint_text.as_github(findings), *map(lint_text.github_failure, failures, failures.values()), *totals]
    from graphfix.linting import machine as lint_json

    return [lint_json.as_json(findings) if style == "json" else lint_json.as_sarif(findings, rules, failures)]


def _fix(source: Path, output: Path, options: Options, files: Sequence[str]) -> None:
    from graphfix.driver.rewriting import rewrite_file
    from graphfix.ir.files import refuse_overwriting

    refuse_overwriting(output, *map(Path, files))
    try:
        result = rewrite_file(source, output, options, only_exact=True)
    except GraphfixError as error:
        raise GraphfixError(f"cannot fix {source}: {error}") from error
    changes = ", ".join(f"{step.name} x{len(step.rewritten)}" for step in result.passes if step.rewritten)
    for line in [f"Wrote {output}: {changes or 'no exact pass applies'}", *result.warnings]:
        print(printable(line), file=sys.stderr)


def _expand(names: Sequence[str]) -> list[str]:
    files = []
    for name in names:
        if not Path(name).is_dir():
            files.append(name)
            continue
        if stages := _board_stages(Path(name)):
            files += stages
            continue
        inside = (path for path in sorted(Path(name).rglob("*")) if not path.name.endswith(_FIXED))
        shown = (path for path in inside if not any(part[0] == "." for part in path.relative_to(name).parts))
        models = [str(path) for path in shown if path.suffix.lower() == ".onnx" and not path.is_dir()]
        if not models:
            raise GraphfixError(f"there is no .onnx file in {name}")
        files += models
    return list(dict.fromkeys(files))


def _board_stages(folder: Path) -> list[str]:
    """If the folder is such a build. Its ONNX files are results, and not models to lint."""
    if not any(folder.glob(f"*{STAGE_SUFFIX}")):
        return []
    from graphfix.artifact.manifest import Manifest
    from graphfix.backends.board import BoardBackend

    with suppress(GraphfixError):
        manifest = Manifest.read(folder)
        if isinstance(manifest.find_backend(), BoardBackend):
            return [str(folder / stage.file) for stage in manifest.stages if stage.has_ports]
    return []


def _suppression(text: str) -> tuple[str, str]:
    word, _, node = text.partition("=")
    if not word.strip() or not node:
        raise argparse.ArgumentTypeError(f"{text!r} is not RULE=NODE, such as EN101=/head/Softmax or ALL=/head/*")
    return word.strip(), node
