"""The PTX simulator. runtime/sim/simulator.h says what each option means."""

from collections.abc import Callable, Sequence
from typing import Any

from warpwright._runtime import Artifact, Launch

RULES: tuple[str, ...]

class PtxError(Exception):
    """Its arguments are the PTX line and the cause."""

def read_entry(ptx: str, name: str | None) -> dict[str, Any]:
    """The "target", the names of the "entries" and, if it is there, the named or only "entry"."""

class Simulator:
    def __init__(self, artifact: Artifact) -> None: ...
    def run(
        self,
        launch: Launch,
        *,
        check: bool,
        stop_at_error: bool,
        ignored: Sequence[int],
        seed: int,
        sm_count: int,
        threads: int,
        instruction_budget: int,
        trace: bool,
        on_progress: Callable[[int, int], object],
    ) -> dict[str, Any]: ...
