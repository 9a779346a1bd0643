"""What becomes of a command's output: files that exist already, and streams that fail."""

import os
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import warpwright as ww

KERNEL = """
@T.prim_func
def fill(x: T.Buffer((32,), "int32")):
    T.device_entry()
    x[T.thread_id([32])] = 1
"""
LAYOUT = "layout", "S[(8, 4) : (4@laneid, 1@laneid)]", "--shape", "8x4"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o755, 0o444, 0o666], ids=oct)
def test_a_replaced_file_keeps_its_mode_but_not_its_time(cli, save, mode):
    save("k.py", KERNEL)
    names = "k.ptx", "k.d", "layout.svg", "picture.svg"
    for name in names:
        Path(name).write_text("earlier")
        os.chmod(name, mode)
        os.utime(name, (1, 1))
    os.symlink("k.ptx", "link.ptx")
    assert cli("compile", "k.py", "-o", "link.ptx", "--depfile", "k.d").status == 0
    assert cli(*LAYOUT, "-o", "layout.svg").status == 0
    ww.pictures.layout(ww.layout.TileLayout(ww.layout.S[8, 4]), (8, 4)).save("picture.svg")
    for name in names:
        assert mode_of(name) == mode
        assert Path(name).read_text() != "earlier"
        assert os.path.getmtime(name) >= os.path.getmtime("k.py")


def test_a_new_file_has_the_mode_of_any_other(cli, save):
    assert cli(*LAYOUT, "-o", "layout.svg").status == 0
    assert mode_of("layout.svg") == mode_of(save("k.py", KERNEL))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(cli):
    Path("layout.svg").touch()
    os.chown("layout.svg", 1234, 5678)
    assert cli(*LAYOUT, "-o", "layout.svg").status == 0
    status = os.stat("layout.svg")
    assert (status.st_uid, status.st_gid) == (1234, 5678)


def test_a_link_to_itself_is_an_error(cli):
    os.symlink("loop.svg", "loop.svg")
    status, _, err = cli(*LAYOUT, "-o", "loop.svg")
    assert status == 2
    assert "cannot write loop.svg" in err


@pytest.fixture
def command(save, tmp_path):
    """Runs in a process of its own, and gives the exit status and standard error."""
    save("k.py", KERNEL)
    (tmp_path / "chatty.py").write_text("for i in range(10_000): print(i)")
    (tmp_path / "wrong.py").write_text("print(1); 1 / 0")

    def run(argv, unbuffered="", **options):
        done = subprocess.run(
            [sys.executable, "-B", "-m", "warpwright", *argv],
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        return done.returncode, done.stderr

    return run


def failure(cause):
    return 2, f"warpwright: error: cannot write to standard output: {cause}\n"


@pytest.mark.parametrize(
    ("argv", "unbuffered"),
    [
        (["compile", "k.py"], ""),
        (["check", "k.py", "--counters"], ""),
        (LAYOUT, "1"),
        (["run", "chatty.py"], ""),
        (["--version"], ""),
        (["bench", "--help"], "1"),
    ],
    ids=str,
)
def test_a_full_standard_output_is_an_error(command, argv, unbuffered):
    with open("/dev/full", "w") as full:
        assert command(argv, unbuffered, stdout=full) == failure("No space left on device")


def test_output_that_is_cut_short_is_an_error(command, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with open(tmp_path / "out.svg", "w") as file:
        assert command(LAYOUT, "1", stdout=file, preexec_fn=limit) == failure("File too large")


def test_a_closed_standard_output_is_an_error_only_if_it_is_needed(command):
    closed = {"preexec_fn": lambda: os.close(1)}
    assert command(["check", "k.py"], **closed) == failure("Bad file descriptor")
    assert command(["compile", "k.py", "-o", "k.ptx"], **closed) == (0, "")


@pytest.mark.parametrize("argv", [["run", "chatty.py"], ["check", "k.py", "--counters"]], ids=str)
def test_a_reader_that_has_gone_ends_the_command_quietly(command, argv):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert command(argv, stdout=pipe) == (141, "")


def test_lost_output_does_not_hide_a_scripts_own_error(command):
    with open("/dev/full", "w") as full:
        status, err = command(["run", "wrong.py"], stdout=full)
    assert status == 1
    assert "ZeroDivisionError" in err
    assert "Traceback" not in err


def test_a_name_that_the_terminal_cannot_show_is_escaped(command, monkeypatch, tmp_path):
    (tmp_path / "name.py").write_text("print('größe')", encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with open(tmp_path / "out", "w") as file:
        assert command(["run", "name.py"], stdout=file) == (0, "")
    assert (tmp_path / "out").read_text() == "gr\\xf6\\xdfe\n"


def test_a_layout_may_start_with_a_byte_order_mark(cli):
    name, expression, *options = LAYOUT
    assert cli(name, "\ufeff" + expression, *options) == cli(*LAYOUT)
