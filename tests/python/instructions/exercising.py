"""Ties a test to the kernels that it runs, so that they can be held against the table."""

from itertools import product

import pytest

import warpwright as ww

HOPPER, BLACKWELL = "sm_90a", "sm_100a"
SEEDS = range(3)

KERNELS = []


class Exercise:
    """One specialisation of a kernel. Its constexprs are attributes."""

    def __init__(self, kernel, target, constexprs):
        vars(self).update(constexprs)
        self._kernel, self._target, self._constexprs = kernel, target, constexprs

    def specialized(self):
        return self._kernel.specialize(**self._constexprs)

    def results(self, *tensors, **options):
        """Assembles it, and gives copies of the tensors after a clean run under each seed."""
        compiled = ww.compile(self.specialized(), self._target)
        assert compiled.resources.notices == ()
        for seed in SEEDS:
            copies = [tensor.copy() for tensor in tensors]
            run = compiled.simulate(*copies, seed=seed, on_error="continue", **options)
            assert not run.findings, run.findings[0]
            yield copies

    def __repr__(self):
        return "-".join(map(str, self._constexprs.values())) or self._kernel.name


def exercises(kernel, target=HOPPER, cases=({},), **axes):
    """Runs a test on `kernel`, for each case and each combination of the axes' values."""
    chosen = [
        Exercise(kernel, target, case | dict(zip(axes, values, strict=True)))
        for case in cases
        for values in product(*axes.values())
    ]
    KERNELS.extend(chosen)
    return pytest.mark.parametrize("kernel", chosen, ids=repr)
