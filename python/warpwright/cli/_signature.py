"""All that a launcher of one's own needs to know of a kernel, as JSON."""

import json
from typing import Any

from warpwright import _runtime
from warpwright._runtime import Artifact, Formula

_VERSION = 1


def signature(artifact: Artifact) -> str:
    sizes = [symbol.name for symbol in artifact.symbols]
    parameters = artifact.parameters

    def value(formula: Formula) -> int | str:
        [(first, constant), *rest] = formula.steps
        return constant if first == "constant" and not rest else formula.text(sizes)

    def values(formulas: list[Formula]) -> list[int | str]:
        return list(map(value, formulas))

    def parameter(name: str, kind: Any) -> dict[str, object]:
        if isinstance(kind, _runtime.ScalarParameter):
            return {"name": name, "kind": "scalar", "dtype": kind.dtype}
        layout = {"shape": values(kind.shape), "strides": values(kind.strides)}
        rest = {"alignment": kind.alignment, "written": kind.written}
        return {"name": name, "kind": "tensor", "dtype": kind.dtype, **layout, **rest}

    def argument(each: Any) -> dict[str, object]:
        if isinstance(each, _runtime.ComputedArgument):
            return {"kind": "computed", "dtype": each.dtype, "value": value(each.value)}
        if isinstance(each, _runtime.StructArgument):
            fields = [{"offset": field.offset, **argument(field.value)} for field in each.fields]
            return {"kind": "struct", "bytes": each.bytes, "fields": fields}
        passed = {"parameter": parameters[each.parameter].name}
        if isinstance(each, _runtime.PassedArgument):
            return {"kind": "passed", **passed}
        return {
            "kind": "tensor_map",
            **passed,
            "dtype": each.dtype,
            "byte_offset": value(each.byte_offset),
            "extents": values(each.extents),
            "byte_strides": values(each.byte_strides),
            "box": each.box,
            "swizzle_bytes": each.swizzle_bytes,
            "l2_promotion_bytes": each.l2_promotion_bytes,
            "padded": each.padded,
        }

    description = {
        "version": _VERSION,
        "entry": artifact.entry,
        "target": artifact.target,
        "sizes": {symbol.name: symbol.dtype for symbol in artifact.symbols},
        "parameters": [parameter(each.name, each.kind) for each in parameters],
        "requirements": [value(each.holds) for each in artifact.requirements],
        "arguments": list(map(argument, artifact.arguments)),
        "grid": values(artifact.grid),
        "cluster": artifact.cluster,
        "block": artifact.block,
        "shared_bytes": artifact.shared_bytes,
        "starts_early": artifact.starts_early,
    }
    return json.dumps(description, indent=2) + "\n"
