"""Stand-ins for tvmc, as shell scripts, which start far faster than Python."""

import io
import json
import shlex
import tarfile

NPU_FUNCTION = "tvmgen_default_ethos_n_main_0"


def script(folder, body, name="tvmc"):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def compiling_to(folder, *functions, name="tvmc"):
    """One that writes an archive whose graph calls these functions, and logs its arguments to arguments.txt."""
    nodes = [{"op": "null"}, *({"op": "tvm_op", "attrs": {"func_name": function}} for function in functions)]
    content = json.dumps({"nodes": nodes}).encode()
    with tarfile.open(folder / "result.tar", "w") as archive:
        member = tarfile.TarInfo("mod.json")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    log, result = (shlex.quote(str(folder / file)) for file in ("arguments.txt", "result.tar"))
    return script(folder, f'echo "$TOPHUB_LOCATION $*" > {log}\ncp {result} "$4"', name)
