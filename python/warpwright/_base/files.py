"""Users' files: text as their editors save it, and writing so that no reader sees a part."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

DRAFT_PREFIX = ".warpwright-"


def without_byte_order_mark(text: str) -> str:
    """Python leaves the mark in the text of a file that it reads as UTF-8."""
    return text.removeprefix("\N{BYTE ORDER MARK}")


def replace_file(path: Path, data: bytes) -> None:
    """Replaces the file whole and keeps its permissions, or else leaves it as it was."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # a device or a pipe must stay what it is
        path.write_bytes(data)
        return
    real = path.resolve()
    draft = real.with_name(DRAFT_PREFIX + os.urandom(8).hex())
    mode = 0o600 if old else 0o666  # until it has the old file's, which may be private
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        if old:
            _copy_permissions(real, old, draft)
        os.replace(draft, real)
    except OSError as error:  # which names the draft, of which the caller knows nothing
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(source: Path, status: os.stat_result, draft: Path) -> None:
    """As far as this user and this file system can."""
    with suppress(OSError):
        os.chown(draft, -1, status.st_gid)
        os.chown(draft, status.st_uid, -1)  # only root may give a file away
    with suppress(OSError):
        shutil.copystat(source, draft)  # the mode and access lists, but also the times
    os.utime(draft)
