"""Kernels can be typed at Python's own prompt."""

import os
import pty
import subprocess
import sys

import pytest

pytest.importorskip("readline", reason="needs readline")

START = "import numpy as np\nfrom warpwright import lang as T\nout = np.zeros(32, 'int32')\n"

FACTORY = """
def make(step):
    @T.prim_func
    def fill(
        y: T.Buffer((32,), "int32"),
    ):
        T.device_entry()
        value: T.int32 = T.thread_id([32]) * step
        y[T.thread_id([32])] = value + OFFSET
    return fill

"""


@pytest.fixture
def type_in(tmp_path):
    def type_in(text):
        ours, theirs = pty.openpty()
        settings = {"HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1", "TERM": "dumb"}
        with subprocess.Popen(
            [sys.executable, "-q"],
            stdin=theirs,
            stdout=theirs,
            stderr=subprocess.PIPE,
            env=os.environ | settings,
            text=True,
        ) as python:
            os.write(ours, f"{START}{text}\nexit()\n".encode())
            try:
                return python.communicate(timeout=60)[1]
            finally:
                python.kill()
                os.close(ours)
                os.close(theirs)

    return type_in


def test_each_definition_keeps_its_own_text(type_in):
    first = FACTORY.replace("OFFSET", "100") + "first = make\n"
    second = FACTORY.replace("OFFSET", "200")
    show = "(2)(out); print(out[3], file=__import__('sys').stderr)\n"
    assert type_in(f"{first}{second}first{show}make{show}").split() == ["106", "206"]


def test_a_mistake_shows_the_line_that_was_typed(type_in):
    errors = type_in(FACTORY + "make(1)")
    assert "the name OFFSET is not defined" in errors
    assert "y[T.thread_id([32])] = value + OFFSET" in errors
