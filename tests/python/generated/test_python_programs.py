"""A kernel made of Python's statements computes what Python does with it."""

import pytest
from python_programs import compare


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_random_statements_give_what_python_gives(hopper, first):
    for seed in range(first, first + 25):
        compare(seed, hopper)
