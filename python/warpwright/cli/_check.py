"""Simulate a kernel on random input, with every check on."""

from __future__ import annotations

import argparse
import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import warpwright as ww
from warpwright._base.errors import UsageError
from warpwright.cli import _kernel_choice
from warpwright.cli._usage import Status, assignment, at_least
from warpwright.cli._user_code import UserFile, load_file, user_code


def add_options(parser: argparse.ArgumentParser) -> None:
    _kernel_choice.add_options(parser)
    add = parser.add_argument
    add(
        "--size",
        dest="sizes",
        metavar="NAME=VALUE",
        type=assignment,
        action="append",
        default=[],
        help="set a symbolic size, a stride or a scalar parameter",
    )
    add("--seeds", metavar="N", type=at_least(1), default=3, help="runs; default: %(default)s")
    add("--seed", type=at_least(0), default=0, help="of the first run; default: %(default)s")
    add("--inputs", metavar="[FILE:]NAME", help="a function of (rng, **sizes) giving the arguments")
    add("--reference", metavar="[FILE:]NAME", help="a function of the arguments giving the outputs")
    add("--rtol", type=float, help="relative tolerance; default: by dtype")
    add("--atol", type=float, help="absolute tolerance; default: by dtype and magnitude")
    add("--ignore", metavar="NAME", action="append", default=[], help="leave out a kind of finding")
    add("--counters", action="store_true", help="show what each source line does")


def run(options: argparse.Namespace) -> Status:
    import numpy as np

    with redirect_stdout(sys.stderr):
        file, kernel = _kernel_choice.load_kernel(options)
        compiled = ww.compile(kernel, target=options.target)
    make_arguments, values = _input_source(options, file, compiled)
    reference = options.reference and _user_function(file, options.reference)
    subject = f"{compiled.name} for {compiled.target}"
    if values:
        subject += " with " + ", ".join(f"{name}={value}" for name, value in values.items())

    findings: dict[str, None] = {}  # in order, and once however many seeds meet them
    for seed in range(options.seed, options.seed + options.seeds):
        arguments = make_arguments(np.random.default_rng(seed))
        expected = reference and _expected_outputs(compiled, reference, arguments)
        with redirect_stdout(sys.stderr):  # the kernel's printf
            result = compiled.simulate(
                *arguments, seed=seed, on_error="continue", ignore=options.ignore
            )
        for text in map(str, result.findings):
            if text not in findings:
                print(text, file=sys.stderr)
                findings[text] = None
        if result.errors or (
            expected and not _outputs_match(options, compiled, arguments, expected)
        ):
            print(f"{subject}: failed with --seed {seed}")
            return Status.KERNEL_AT_FAULT

    if options.counters:
        from warpwright.cli._counters import print_counters

        print_counters(result)
    verdict = "no errors" + (f", {_count(len(findings), 'warning')}" if findings else "")
    agreement = ", and agrees with the reference" if reference else ""
    print(f"{subject}: {verdict} in {_count(options.seeds, 'run')}{agreement}")
    return Status.FINE


def _input_source(
    options: argparse.Namespace, file: UserFile, compiled: ww.CompiledKernel
) -> tuple[Callable[[Any], Sequence[object]], dict[str, object]]:
    """What makes arguments from a random generator, and the sizes that it uses."""
    from warpwright.cli._random_input import RandomInput

    sizes = dict(options.sizes)
    if options.inputs is None:
        random_input = RandomInput(compiled._artifact, sizes)
        return random_input.arguments, random_input.values()
    inputs = _user_function(file, options.inputs)
    return lambda rng: _as_sequence(inputs(rng, **sizes)), sizes


def _user_function(kernel_file: UserFile, text: str) -> Callable[..., object]:
    path, _, name = text.rpartition(":")
    file = load_file(path) if path else kernel_file
    function = file.lookup(name)
    if not callable(function):
        raise UsageError(f"{name} is not a function")

    def call(*args: object, **kwargs: object) -> object:
        with user_code(file.path):
            return function(*args, **kwargs)

    return call


def _expected_outputs(
    compiled: ww.CompiledKernel, reference: Callable[..., object], arguments: Sequence[object]
) -> dict[int, object]:
    """By parameter. The reference returns them, or writes them into its copy of the arguments."""
    if not (outputs := compiled._outputs):
        raise UsageError(f"{compiled.name} writes no tensor to compare with the reference")
    copies = copy.deepcopy(arguments)
    returned = reference(*copies)
    if returned is None:
        return {i: argument for i, argument in enumerate(copies) if i in outputs}
    values = _as_sequence(returned)
    if len(values) != len(outputs):
        raise UsageError(
            f"the reference returns {_count(len(values), 'value')}, "
            f"but {compiled.name} writes {', '.join(outputs.values())}"
        )
    return dict(zip(outputs, values, strict=True))


def _outputs_match(
    options: argparse.Namespace,
    compiled: ww.CompiledKernel,
    arguments: Sequence[object],
    expected: dict[int, object],
) -> bool:
    from warpwright._base.compare import as_array, find_mismatch

    matched = True
    for i, value in expected.items():
        name = compiled._outputs[i]
        try:
            got, wanted = as_array(arguments[i]), as_array(value)
            mismatch = find_mismatch(name, got, wanted, rtol=options.rtol, atol=options.atol)
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot compare {name} with the reference: {error}") from None
        if mismatch:
            print(f"error: {mismatch}", file=sys.stderr)
            matched = False
    return matched


def _as_sequence(value: object) -> Sequence[object]:
    return value if isinstance(value, tuple | list) else [value]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
