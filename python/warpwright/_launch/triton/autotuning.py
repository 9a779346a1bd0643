"""Autotuners, which check their configurations here, since there is nothing to time.

On a GPU any configuration may win, and each is another kernel. So where Triton would time one, it
is run once, on memory that is then put back. All get the same time, and the first that fits wins.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

from triton.runtime.autotuner import Autotuner

from warpwright._base.errors import KernelError
from warpwright._launch.triton.stream import Stream


@contextmanager
def checking(stream: Stream, most: int | None) -> Iterator[None]:
    choices: WeakKeyDictionary[Autotuner, dict[object, object]] = WeakKeyDictionary()
    patched_run = Autotuner.run

    def run(tuner: Autotuner, /, *args: Any, **named: Any) -> Any:
        trials = _Trials(tuner, stream, most)
        # Our choices are not for a GPU to inherit, through the tuner or through its files.
        with _shadowing(
            tuner,
            cache=choices.setdefault(tuner, {}),
            cache_results=False,
            prune_configs=trials.candidates,
            _bench=trials.attempt,
            do_bench=trials.rehearse,
        ):
            return outer_run(tuner, *args, **named)

    outer_run = getattr(patched_run, "outer_run", patched_run)  # in a block within a block
    run.outer_run = outer_run  # type: ignore[attr-defined]
    with mock.patch.object(Autotuner, "run", run):
        yield


class _Trials:
    """Stands in for the parts of a tuner that pick and time configurations, during one call."""

    def __init__(self, tuner: Autotuner, stream: Stream, most: int | None) -> None:
        self._prune = tuner.prune_configs
        self._bench = tuner._bench
        self._stream = stream
        self._most = most
        self._checked = 0

    def candidates(self, arguments: dict[str, Any]) -> list[Any]:
        configs = list(self._prune(arguments))
        return _spread_first(configs, self._most or len(configs))

    def attempt(self, /, *args: Any, config: Any, **named: Any) -> Any:
        if self._checked == self._most:
            return [math.inf] * 3
        try:
            return self._bench(*args, config=config, **named)  # which skips one that does not fit
        except KernelError as error:
            error.args = (f"{error}\n  note: the autotuner's configuration is {config}",)
            raise

    def rehearse(self, launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        with self._stream.rehearsing():
            launch()
        self._checked += 1
        return [0.0] * len(quantiles)


def _spread_first(configs: list[Any], count: int) -> list[Any]:
    """All of them, led by `count` that are evenly spaced from the first to the last."""
    leaders = [i * (len(configs) - 1) // max(count - 1, 1) for i in range(count)]
    return [configs[i] for i in dict.fromkeys([*leaders, *range(len(configs))])]


@contextmanager
def _shadowing(owner: object, **attributes: object) -> Iterator[None]:
    """Unlike mock.patch, this does not evaluate a cached property that it covers."""
    own = vars(owner)
    covered = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(covered)
