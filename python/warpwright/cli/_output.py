"""Writing a command's product."""

import sys
from pathlib import Path

from warpwright._base.errors import UsageError
from warpwright._base.files import replace_file


def write_output(product: str | bytes, path: str | None) -> None:
    """To standard output, or to a file that is replaced whole or else left as it was."""
    data = product.encode(errors="surrogateescape") if isinstance(product, str) else product
    if path in (None, "-"):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        return
    try:
        replace_file(Path(path), data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
