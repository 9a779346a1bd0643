"""Writing a command's product."""

import os
import secrets
import sys
from pathlib import Path

from warpwright.cli._usage import UsageError


def write_output(product: str | bytes, path: str | None) -> None:
    """To standard output, or to a file that is replaced whole or else left as it was."""
    data = product.encode() if isinstance(product, str) else product
    if path in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    try:
        _replace(Path(path), data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe must stay what it is
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".warpwright-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
