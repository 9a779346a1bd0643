"""A C++ header that holds an exported kernel, behind typed functions."""

import re
from collections.abc import Sequence
from typing import Any

from warpwright import _runtime
from warpwright._base.dtypes import is_float
from warpwright._base.errors import UsageError

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BYTES_A_LINE = 96
# The words of C++ that are names in Python, and the namespaces that the header uses.
_RESERVED = re.compile(
    "alignas|alignof|and(_eq)?|asm|auto|bitand|bitor|bool|break|case|catch|char((8|16|32)_t)?|class"
    "|compl|concept|const(eval|expr|init|_cast)?|continue|co_(await|return|yield)|decltype|default"
    "|delete|do|double|(dynamic|reinterpret|static)_cast|else|enum|explicit|export|extern|false"
    "|float|for|friend|goto|if|inline|int|long|main|mutable|namespace|new|noexcept|not(_eq)?|nullptr"
    "|operator|x?or(_eq)?|private|protected|public|register|requires|return|short|(un)?signed|sizeof"
    "|static(_assert)?|struct|switch|template|this|thread_local|throw|true|try|type(def|id|name)"
    "|union|using|virtual|void|volatile|wchar_t|while|std|ww"
)

_TEMPLATE = """\
// Made by `warpwright compile`, for {targets}. Link with Warpwright::runtime.
#pragma once

#include <warpwright/runtime/artifact/tensor.h>
#include <warpwright/runtime/cuda/exported_kernel.h>

#include <array>
#include <cstdint>

namespace {namespace} {{

inline const ww::cuda::ExportedKernel& kernel();

// A call, in the form that ww::bind_on_cpu takes for the simulator.
inline std::array<ww::Argument, {count}> arguments({parameters}) {{
  return {{{arguments}}};
}}

// Checks the call, and queues it on the tensors' GPU. `stream` is a cudaStream_t or a CUstream.
inline void launch({parameters_and_stream}) {{
  kernel().launch(arguments({names}), stream);
}}

inline const ww::cuda::ExportedKernel& kernel() {{
  static constexpr char kFile[] =
{file};
  static const ww::cuda::ExportedKernel loaded(std::string_view(kFile, sizeof kFile - 1));
  return loaded;
}}

}}  // namespace {namespace}
"""


def header(artifacts: Sequence[_runtime.Artifact], namespace: str) -> str:
    """The artifacts take the same parameters."""
    if not all(_NAME.fullmatch(n) and not _RESERVED.fullmatch(n) for n in namespace.split("::")):
        raise UsageError(f"{namespace} cannot be a C++ namespace; choose one with --namespace")
    parameters, arguments, names = [], [], []
    for i, parameter in enumerate(artifacts[0].parameters):
        # The underscore keeps it apart from keywords, macros and the header's own names.
        name = f"{parameter.name}_" if _NAME.fullmatch(parameter.name) else f"parameter{i}"
        name = f"parameter{i}" if name in names else name
        is_written = any(getattr(each.parameters[i].kind, "written", False) for each in artifacts)
        cpp_type, argument = _in_cpp(parameter.kind, is_written)
        parameters.append(f"\n    {cpp_type} {name}")
        arguments.append(argument.format(name))
        names.append(name)
    return _TEMPLATE.format(
        targets=" and ".join(each.target for each in artifacts),
        namespace=namespace,
        count=len(names),
        parameters=",".join(parameters),
        parameters_and_stream=",".join([*parameters, "\n    void* stream = nullptr"]),
        arguments=", ".join(arguments),
        names=", ".join(names),
        file=_string_literal(_runtime.write_artifacts(artifacts)),
    )


def _in_cpp(kind: Any, is_written: bool) -> tuple[str, str]:
    """A parameter's type, and how it becomes a ww::Argument."""
    dtype = kind.dtype
    if isinstance(kind, _runtime.TensorParameter):
        template = "Tensor" if is_written else "ConstTensor"
        enumerator = "boolean" if dtype == "bool" else dtype
        return f"const ww::{template}<ww::DType::{enumerator}, {len(kind.shape)}>&", "{}.argument()"
    if is_float(dtype):
        own, widest = "double" if dtype == "float64" else "float", "double"
    else:
        own = "bool" if dtype == "bool" else f"std::{dtype}_t"
        widest = "std::uint64_t" if dtype == "uint64" else "std::int64_t"
    return own, f"ww::Scalar(static_cast<{widest}>({{}}))"


def _string_literal(data: bytes) -> str:
    spellings = [
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in range(256)
    ]
    lines = (data[i : i + _BYTES_A_LINE] for i in range(0, len(data), _BYTES_A_LINE))
    return "\n".join(f'      "{"".join(map(spellings.__getitem__, line))}"' for line in lines)
