"""Real git and real pre-commit install the hook from a clone of this package."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from support.commands import relu, saved, softmax

ROOT = Path(__file__).resolve().parents[2]


def borrowed_dependencies(folder):
    """Links to the installed packages but graphfix, so that pip finds its needs met and downloads nothing."""
    folder.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "graphfix" not in path.name and path.name.partition("-")[0] not in ("pip", "__pycache__"):
            (folder / path.name).symlink_to(path)
    return folder


def test_the_hook_blocks_a_bad_model_and_passes_a_good_one(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        # Without the folder of our own `graphfix`, so that only the one that pre-commit installs can run.
        "PATH": os.pathsep.join([str(Path(shutil.which("git")).parent), os.defpath]),
        "PYTHONPATH": str(borrowed_dependencies(tmp_path / "packages")),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as "isolation: off".
        "PRE_COMMIT_HOME": str(tmp_path / "cache"),
        "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }

    def run(folder, *command, check=True):
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def commit(folder, check=True):
        run(folder, "git", "add", ".")
        return run(
            folder, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-mx", check=check
        )

    hooks, project = tmp_path / "hooks", tmp_path / "project"
    shutil.copytree(ROOT / "graphfix", hooks / "graphfix", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, hooks)
    run(hooks, "git", "init")
    commit(hooks)
    revision = run(hooks, "git", "rev-parse", "HEAD").stdout.strip()

    saved(project / "good.onnx", relu)
    (project / ".pre-commit-config.yaml").write_text(
        f"repos:\n- repo: {hooks.as_uri()}\n  rev: '{revision}'\n  hooks:\n"
        "  - id: graphfix-lint\n    args: [--target, ethos-n78]\n"
    )
    run(project, "git", "init")
    run(project, sys.executable, "-m", "pre_commit", "install")
    assert "Passed" in commit(project).stderr

    saved(project / "nets" / "bad model.onnx", softmax)
    blocked = commit(project, check=False)
    assert blocked.returncode == 1
    assert "nets/bad model.onnx: error EN101" in blocked.stderr
    assert run(project, "git", "rev-list", "--count", "HEAD").stdout.strip() == "1"
