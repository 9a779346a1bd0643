"""Writing a file so that no reader ever sees part of it."""

import os
from contextlib import suppress
from pathlib import Path

DRAFT_PREFIX = ".warpwright-"


def replace_file(path: Path, data: bytes) -> None:
    """Replaces the file whole, or else leaves it as it was."""
    if path.exists() and not path.is_file():  # a device or a pipe must stay what it is
        path.write_bytes(data)
        return
    real = path.resolve()
    draft = real.with_name(DRAFT_PREFIX + os.urandom(8).hex())
    try:
        draft.write_bytes(data)
        os.replace(draft, real)
    except OSError as error:  # which names the draft, of which the caller knows nothing
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
