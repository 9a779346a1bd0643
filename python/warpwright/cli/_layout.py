"""Draw a layout as a grid of threads, registers or banks, in SVG."""

import argparse
from typing import Any

from warpwright._base.errors import UsageError
from warpwright._base.files import without_byte_order_mark
from warpwright.cli._output import write_output
from warpwright.cli._usage import Status


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("layout", help="a Python expression over the names of warpwright.layout")
    parser.add_argument("--shape", type=_shape, required=True, help="such as 64x16")
    parser.add_argument("--by", help="thread, register, bank, address, lane or column")
    parser.add_argument("--dtype", default="float32", help="default: %(default)s")
    parser.add_argument("--region", type=_region, help="rows and columns, such as 0:16,0:8")
    parser.add_argument("-o", dest="output", metavar="OUT", help="default: standard output")


def run(options: argparse.Namespace) -> Status:
    from warpwright import pictures

    try:
        picture = pictures.layout(
            _evaluate(without_byte_order_mark(options.layout)),
            options.shape,
            by=options.by,
            dtype=options.dtype,
            region=options.region,
        )
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error
    write_output(picture.svg, options.output)
    return Status.FINE


def _evaluate(expression: str) -> Any:
    from warpwright import layout

    try:
        value = eval(expression, {name: getattr(layout, name) for name in layout.__all__})
    except Exception as error:
        raise UsageError(f"{expression} gives {type(error).__name__}: {error}") from error
    return layout.TileLayout(value) if isinstance(value, layout._Terms) else value


def _shape(text: str) -> list[int]:
    try:
        return [int(extent) for extent in text.split("x")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 64x16") from None


def _region(text: str) -> list[tuple[int, int]]:
    try:
        return [(int(begin), int(end)) for begin, end in (p.split(":") for p in text.split(","))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 0:16,0:8") from None
