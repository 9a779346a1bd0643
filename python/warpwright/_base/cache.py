"""The disk cache, which any number of processes share with no lock.

An entry is a digest, a line of JSON and some bytes. It appears in one step, and one that does not
match its digest is a miss. Nothing that goes wrong with the folder is an error.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from warpwright._base.errors import Error
from warpwright._base.files import DRAFT_PREFIX, replace_file

_FORMAT = 1  # of entries. It is part of each key, so releases can share a folder.
_DEFAULT_MEGABYTES = 1024
_SHARDS = 16  # subfolders, each with its share of the limit, so that making room reads only one
_DIGEST_BYTES = 32
_OUR_FILES = re.compile(rf"[0-9a-f]{{64}}\.entry|{re.escape(DRAFT_PREFIX)}[0-9a-f]+")


def folder() -> Path:
    if chosen := os.environ.get("WARPWRIGHT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "warpwright")


def limit_in_bytes() -> int:
    text = os.environ.get("WARPWRIGHT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise Error(f"WARPWRIGHT_CACHE_MB is {text!r}, but needs to be a whole number")
    return int(text) << 20


def key_of(*parts: object) -> str:
    """A name for whatever depends only on `parts`, whose reprs must say all about them."""
    return hashlib.sha256(ascii((_FORMAT, *parts)).encode()).hexdigest()


def load(key: str) -> tuple[Any, bytes] | None:
    """The facts and the bytes that were stored."""
    if not limit_in_bytes():
        return None
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    body = entry[_DIGEST_BYTES:]
    if entry[:_DIGEST_BYTES] != _digest(key, body):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    facts, _, data = body.partition(b"\n")
    return json.loads(facts), data


def store(key: str, facts: object, data: bytes) -> None:
    body = json.dumps(facts).encode() + b"\n" + data
    entry = _digest(key, body) + body
    room = limit_in_bytes() // _SHARDS
    if len(entry) > room:
        return
    path = _path(key)
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds code that we will run
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, entry)
        _trim(path.parent, room)


def _path(key: str) -> Path:
    return folder() / "compiled" / key[0] / f"{key}.entry"


def _digest(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _trim(shard: Path, room: int) -> None:
    files = []
    for name in filter(_OUR_FILES.fullmatch, os.listdir(shard)):
        with suppress(FileNotFoundError):  # another process is trimming too
            status = os.stat(shard / name)
            files.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            (shard / name).unlink(missing_ok=True)
