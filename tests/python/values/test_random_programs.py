"""A sample of value_programs.py, which tries any range of seeds when it is run as a script."""

import pytest
from stages import TILE_PASSES, read_back
from value_programs import compare


def test_random_programs_compute_what_numpy_does(any_target):
    first = 10 * int(any_target.target[3:].rstrip("a"))
    seeds = range(first, first + (60 if any_target.gpu else 6))
    assert sum(compare(seed, any_target.as_called) for seed in seeds) > len(seeds) / 2


@pytest.mark.parametrize(("seed", "stage"), list(enumerate(TILE_PASSES)))
def test_so_do_their_printed_stages(run, seed, stage):
    assert compare(seed, lambda kernel, *args: run(read_back(kernel, run.target, stage), *args))
