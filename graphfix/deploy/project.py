"""Writes a library's CMake project."""

import re
import unicodedata
from dataclasses import dataclass, fields
from pathlib import Path

import jinja2

from graphfix.data.preprocess import Preprocess
from graphfix.deploy.c_source import Initializers
from graphfix.deploy.definition import VERSION
from graphfix.deploy.folder import write_project
from graphfix.deploy.library import Library, make_library
from graphfix.deploy.stored_build import DeployOptions, StoredBuild
from graphfix.errors import GraphfixError

_HERE = Path(__file__).parent
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Deployed:
    name: str
    notes: dict[str, str]
    warnings: list[str]
    own_preprocess: Preprocess | None
    """The build's."""


def deploy(folder: Path, output: Path, name: str | None = None, options: DeployOptions | None = None) -> Deployed:
    if name is not None and not re.fullmatch(rf"\w{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        raise GraphfixError(f"--name takes 1 to {_LONGEST_NAME} letters, digits and underscores, not {name!r}")
    options = options or DeployOptions()
    build = StoredBuild.read(folder, options)
    name = name or _identifier(Path(build.manifest.source.get("name", "")).stem)
    notes: dict[str, str] = {}

    def make_files() -> dict[str, bytes]:
        library = make_library(build, name, options.decoding)
        notes.update(library.notes)
        return _files(library, name, build.manifest.estimated_cycles)

    origin = {
        "source_sha256": build.manifest.source.get("sha256"),
        "build_sha256": build.sha256,
        "driver": build.driver,
    }
    write_project(output, make_files, origin)
    if missing := [stage for stage in build.npu_stages if stage not in build.modules]:
        runners = f"the desktop runner ONLY: the build has no {missing[0]}.tar, compiled for an Ethos-N"
    else:
        stack = build.driver or "of an unknown release"
        runners = f"the desktop runner, TVM 0.18's runtime, or Arm's Driver Library; compiled by driver stack {stack}"
    return Deployed(name, notes | {"NPU": runners}, build.warnings, build.manifest.preprocess)


def _identifier(text: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode())
    return "_".join(words)[:_LONGEST_NAME] or "model"


def _python_module(name: str) -> bytes:
    text = (_HERE / "python_module.py").read_text("utf-8")
    return text.replace('NAME = "model"\n_VERSION = 0', f'NAME = "{name}"\n_VERSION = {VERSION}').encode()


def _files(library: Library, name: str, cycles: int | None) -> dict[str, bytes]:
    fixed = [path for part in ("runtime", "examples") for path in sorted((_HERE / part).iterdir())]
    files = {path.relative_to(_HERE).as_posix(): path.read_bytes() for path in fixed}
    files |= {f"model/kernels_{cpu}.o": content for cpu, content in library.objects.items()}
    files[f"python/gf_{name}.py"] = _python_module(name)
    files[f"{name}.gfm"] = library.model_file

    spelling, definition = Initializers(), library.definition
    spelt = {each.name: spelling.spell(getattr(definition, each.name)) for each in fields(definition)}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.globals.update(name=name, kernels=library.kernels, functions=library.functions, fields=spelt)
    templates.globals.update(version=VERSION)
    templates.globals.update(cycles=cycles or 0, arrays=spelling.arrays, interface=files["runtime/graphfix.h"].decode())
    generated = {
        "CMakeLists.txt": "CMakeLists.txt",
        "aarch64.cmake": "aarch64.cmake",
        f"include/gf_{name}.h": "model.h",
        "model/definition.cpp": "definition.cpp",
    }
    return files | {path: templates.get_template(f"{each}.jinja").render().encode() for path, each in generated.items()}
