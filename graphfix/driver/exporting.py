"""Has Ultralytics export a checkpoint to ONNX. A .pt file is a pickle, so only that child process opens it."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import onnx

from graphfix.backends.child_process import command_line, run_child
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError, attempt_to
from graphfix.ir.files import ModelSource, is_checkpoint, load

_TIMEOUT = 1800
_QUIET = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
"""Otherwise it sends analytics, and installs packages."""


def load_or_export(source: ModelSource) -> onnx.ModelProto:
    return (
        _exported(Path(source))
        if not isinstance(source, onnx.ModelProto) and is_checkpoint(Path(source))
        else load(source)
    )


def _exported(path: Path) -> onnx.ModelProto:
    with attempt_to(f"read {path}"):
        path.open("rb").close()  # Given a name that does not exist, Ultralytics would download it.
    by_hand = command_line(["yolo", "export", f"model={path}", "format=onnx"])
    if (command := _yolo()) is None:
        raise GraphfixError(
            f"{path} is a PyTorch checkpoint, and Ultralytics is not installed. Install graphfix with the extra "
            f"`ultralytics`, or give graphfix the ONNX file that this writes: {by_hand}"
        )
    with scratch_folder() as folder:  # The export appears beside the checkpoint, where the user may have one already.
        with attempt_to(f"copy {path}"):
            shutil.copyfile(path, folder / "checkpoint.pt")
        variables = _QUIET | {
            "YOLO_CONFIG_DIR": str(folder),
            "ULTRALYTICS_SAFE_LOAD": os.getenv("ULTRALYTICS_SAFE_LOAD", "1"),
        }
        words = "export", "model=checkpoint.pt", "format=onnx", "simplify=False", "device=cpu"
        try:
            run_child("Ultralytics", [*command, *words], folder, _TIMEOUT, variables)
            if not (folder / "checkpoint.onnx").is_file():
                raise GraphfixError("Ultralytics wrote no ONNX file")
        except GraphfixError as error:
            raise GraphfixError(
                f"cannot export {path}: {error}. If you trust the file, export it yourself: {by_hand}"
            ) from error
        model = load(folder / "checkpoint.onnx")
    # With the time of the export, no two builds would be the same.
    onnx.helper.set_model_props(model, {each.key: each.value for each in model.metadata_props if each.key != "date"})
    return model


def _yolo() -> list[str] | None:
    if find_spec("ultralytics"):
        return [sys.executable, "-c", "from ultralytics.cfg import entrypoint; entrypoint()"]
    return [str(Path(found).absolute())] if (found := shutil.which("yolo")) else None
