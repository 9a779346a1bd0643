"""What Warpwright lacks of TVM, as errors that name it."""

from __future__ import annotations

from typing import Any, NoReturn

from warpwright._base.errors import Error


def lacking(path: str) -> str:
    return f"{path} is not among the TIRx names that Warpwright provides"


class _Absent(type):
    complaint: str

    def __call__(cls, *args: object, **options: object) -> NoReturn:
        raise Error(cls.complaint)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(cls.complaint)


def absent(path: str, advice: str) -> Any:
    """Stands for a class or function that can be imported and derived from, but not used.

    A file that handles TVM's IR in one place can so still run its kernels.
    """
    return _Absent(path.rpartition(".")[2], (), {"complaint": f"{lacking(path)}; {advice}"})
