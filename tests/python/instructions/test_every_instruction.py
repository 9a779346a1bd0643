"""The tests beside this one must use all of the compiler's table of instructions.

Each assembles its kernel, simulates it and checks the effect. Where an instruction only orders
others, the effect is that the checker finds nothing.
"""

from importlib import import_module
from pathlib import Path

from exercising import KERNELS

from warpwright import _compiler


def test_every_row_operand_and_choice_is_exercised():
    for path in Path(__file__).parent.glob("test_*_rows.py"):
        import_module(path.stem)
    calls = [call for kernel in KERNELS for call in kernel.specialized()._ir.calls()]

    missing = []
    rows = zip(_compiler.instructions(), _compiler.instruction_operands(), strict=True)
    for number, ((name, signature, *_), operands) in enumerate(rows):
        row = f"row {number}, T.{name}{signature}"
        uses = [given for used, given in calls if used == number]
        if not uses:
            missing.append(row)
            continue
        for operand, choices in operands.items():
            seen = {given[operand] for given in uses if operand in given}
            missing += [f"{row}: {operand}={word}" for word in choices if word not in seen]
            if not seen:
                missing.append(f"{row}: {operand}")
    assert not missing, "no kernel uses:\n" + "\n".join(missing)
