"""A kernel that is ready to run, on a GPU or in the simulator."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from warpwright import _runtime, _toolkit

if TYPE_CHECKING:
    from warpwright._simulation import Run


class CompiledKernel:
    """PTX for one target, with all that is needed to check a call and launch it."""

    def __init__(self, artifact: _runtime.Artifact) -> None:
        self._artifact = artifact

    def __call__(self, *args: object) -> None:
        """Launches on the tensors' GPU and its current stream; CPU tensors are simulated."""
        self.simulate(*args)

    def simulate(
        self,
        *args: object,
        check: bool = True,
        seed: int = 0,
        on_error: Literal["raise", "continue"] = "raise",
        **options: Any,
    ) -> Run:
        """Runs the PTX on CPU tensors, and returns what the checker found and counted."""
        from warpwright._simulation import simulate

        return simulate(self._artifact, args, check=check, seed=seed, on_error=on_error, **options)

    @property
    def name(self) -> str:
        """The kernel's entry in the PTX."""
        return self._artifact.entry

    @property
    def target(self) -> str:
        return self._artifact.target

    @property
    def ptx(self) -> str:
        return self._artifact.ptx

    @property
    def cubin(self) -> bytes:
        """The machine code, from ptxas."""
        return self._artifact.cubin or self._assembly.cubin

    @cached_property
    def sass(self) -> str:
        """The machine code as text, from nvdisasm."""
        return _toolkit.disassemble(self.cubin)

    @property
    def resources(self) -> _toolkit.Resources:
        """Registers, spills, shared memory and notices, from ptxas."""
        return self._assembly.resources

    @cached_property
    def _assembly(self) -> _toolkit.Assembly:
        return _toolkit.assemble(
            self.ptx,
            entry=self.name,
            target=self.target,
            dynamic_shared_bytes=self._artifact.shared_bytes,
        )

    def __repr__(self) -> str:
        parameters = ", ".join(parameter.name for parameter in self._artifact.parameters)
        return f"<CompiledKernel {self.name}({parameters}) for {self.target}>"
