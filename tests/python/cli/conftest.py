import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from warpwright.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command line in an empty folder. An exception that escapes fails the test."""

    def run(*argv):
        try:
            status = main(argv)
        except SystemExit as exit:  # argparse's way
            status = exit.code
        return Outcome(status, *capfd.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return run


@pytest.fixture
def save(tmp_path):
    """Saves a file whose line 1 imports the language, so that `source` starts at line 2."""

    def save(name, source, *, encoding="utf-8", newline="\n"):
        text = "from warpwright import lang as T\n" + textwrap.dedent(source).lstrip("\n")
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding=encoding, newline=newline)
        return Path(name)

    return save
