"""The files that a compile has read: as a rule for make, and by names that do not tell where."""

import os
import re
import sys
from pathlib import Path

from warpwright import _runtime
from warpwright._base.errors import UsageError

_QUOTED_PATH = re.compile(r'(^\s*\.file\s+\d+\s+|!DIFile\(filename: )"([^"]*)"', re.MULTILINE)


def depfile(output: str, source: str) -> str:
    """Each import has an empty rule too, so that deleting one does not stop make."""
    own = os.path.realpath(source)
    imports = [_escape(path) for path in sorted(_imported_files()) if path != own]
    rule = " \\\n  ".join([f"{_escape(output)}:", _escape(os.path.abspath(source)), *imports])
    return "\n".join([rule, *(f"{path}:" for path in imports), ""])


def is_imported(path: str) -> bool:
    return any(os.path.samefile(path, each) for each in _imported_files())


def without_folders(artifact: _runtime.Artifact) -> _runtime.Artifact:
    """Names each source file as it is imported, as in warpwright/kernels/gemm/output.py."""
    depths = {_as_in_ptx(path): depth for path, depth in _imported_files().items()}

    def shorten(path: str) -> str:
        return "/".join(Path(path).parts[-depths.get(_as_in_ptx(path), 1) :])

    text = _QUOTED_PATH.sub(lambda found: f'{found[1]}"{shorten(found[2])}"', artifact.ptx)
    files = {frame.file for chain in artifact.names.sites for frame in chain}
    renamed = _runtime.with_files(artifact, {file: shorten(file) for file in files})
    return _runtime.with_code(renamed, text, b"")


def _imported_files() -> dict[str, int]:
    """Outside the standard library, each with the number of its path's parts that name it."""
    files = {}
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")  # a lazy module must not be asked
        if spec and spec.has_location and os.path.isfile(spec.origin):
            names = spec.name.split(".")
            if names[0] not in sys.stdlib_module_names:
                files[spec.origin] = len(names) + (spec.submodule_search_locations is not None)
    return files


def _as_in_ptx(path: str) -> str:
    return re.sub(rb'[^ -~]|["\\]', b"?", os.fsencode(path)).decode()


def _escape(path: str) -> str:
    if "\n" in path:
        raise UsageError(f"a depfile cannot name {path!r}, which has a line break")
    return re.sub(r"(\\*)([ \t#:])", r"\1\1\\\2", path).replace("$", "$$")
