import importlib
import sys

import pytest

import warpwright as ww


@pytest.fixture
def without_tvm(monkeypatch):
    """Lets a test take the name `tvm`, and gives it back afterwards."""

    def forget():
        names = [name for name in sys.modules if name.partition(".")[0] == "tvm"]
        return {name: sys.modules.pop(name) for name in names}

    earlier = forget()
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    yield
    forget()
    sys.modules.update(earlier)


@pytest.fixture
def tvm(without_tvm):
    ww.use_as_tvm()
    return importlib.import_module("tvm")


@pytest.fixture
def T(tvm):
    return tvm.script.tirx
