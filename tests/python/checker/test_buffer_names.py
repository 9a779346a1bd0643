"""A report calls memory what the faulty line calls it."""

import numpy as np
from snippets import assert_names, compiled, findings

ALIASES = """
pool = T.SMEMPool()
first = pool.alloc((64,))
pool.move_base_to(0)
second = pool.alloc((8, 8))
"""


def race_in(body, **options):
    found = findings(compiled(body, threads=64, **options), shape=(4, 64))
    return next(each for each in found if each.name == "data-race")


def test_each_of_two_buffers_over_the_same_bytes_keeps_its_name():
    assert "first[" in race_in(ALIASES + "first[me] = 1.0\ny[0, me] = first[63 - me]").message
    assert "second[" in race_in(ALIASES + "second[0, 0] = me").message


def test_a_race_between_two_names_gives_both():
    race = race_in(ALIASES + "if me == 0:\n first[9] = 1.0\nif me == 63:\n second[1, 1] = 2.0")
    assert ("first[9]" in race.message) == ("first" in race.places[0].source)
    assert "first[9]" in race.notes[0]
    assert "second[1, 1]" in race.notes[0]


def test_a_later_view_does_not_rename_its_parent():
    body = "a = T.alloc_shared((64,))\nwide = a.view('uint64')\na[5] = me"
    assert "race on a[5]" in race_in(body).message


def test_a_view_that_moves_is_named_with_the_element_under_it():
    body = "a = T.alloc_shared((64,))\nv = T.decl_buffer((4,), data=a.ptr_to([n + 4]))\nv[1] = me"
    assert "race on v (a[5])" in race_in(body).message
    assert "race on flat (y[1, 2])" in race_in("flat = y.view(256)\nflat[66] = me").message


def test_one_array_passed_twice_goes_by_the_parameter_that_is_used():
    kernel = compiled("x[1, me] = 1.0\ny[0, 3] = me")
    both = np.zeros((4, 32), "float32")
    found = kernel.simulate(both, both, 0, on_error="continue").findings
    assert_names(found, "data-race", "race on y[0, 3]")


def test_a_barrier_goes_by_the_name_that_initialised_it():
    body = ALIASES.replace("(64,)", '(1,), "uint64"') + (
        "if me == 0:\n T.ptx.mbarrier.init(first.data, 1)\nT.cuda.cta_sync()\n"
        "T.ptx.mbarrier.try_wait(first.data, 0)"
    )
    assert_names(findings(compiled(body)), "deadlock", "waits for phase 0 of first")
