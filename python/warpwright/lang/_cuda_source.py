"""Turns a function written in CUDA C++ into a template for T.ptx.inline."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from warpwright import _compiler
from warpwright._base import nvrtc
from warpwright._base.errors import CompileError

POINTER = "pointer"  # a generic address, held in a uint64

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
_FIXED_WIDTH = {f"{dtype}_t": dtype for dtype in _C_TYPES if "int" in dtype}
_DTYPES = {c: dtype for dtype, c in _C_TYPES.items()} | _FIXED_WIDTH | {"unsigned": "uint32"}


class Template(NamedTuple):
    text: str
    operands: list[tuple[int, str]]  # which argument each is, and the dtype that it is passed as
    result: str | None
    is_volatile: bool


_STRING = r'"(?:[^"\\\n]|\\.)*"'
_OPERAND = r'"(\w)"\s*\(\s*(\w+)\s*\)'
_WRAPPER = re.compile(
    rf"""(?P<head>[\w\s]+?)\b(?P<name>\w+)\s*\((?P<parameters>[\w\s,*]*)\)\s*\{{\s*
    (?:(?P<type>[\w\s]+?)\s+(?P<result>\w+)\s*;\s*)?
    (?:asm|__asm__)\s*(?P<volatile>volatile|__volatile__)?\s*\(\s*(?P<text>(?:{_STRING}\s*)+)
    (?::\s*(?:"=\w"\s*\(\s*(?P<output>\w+)\s*\)\s*)?
        (?::(?P<inputs>(?:\s*{_OPERAND}\s*,?)*)\s*(?P<clobbers>:\s*"memory"\s*)?)?
    )?\)\s*;\s*
    (?:return\s+(?P<returned>\w+)\s*;\s*)?\}}""",
    re.VERBOSE,
)
_REGISTER_BITS = {"h": 16, "r": 32, "f": 32, "l": 64, "d": 64}


def _dtype_of(declaration: str) -> str | None:
    if "*" in declaration:
        return POINTER
    ignored = ("const", "static", "inline", "__device__", "__forceinline__", "__inline__")
    return _DTYPES.get(" ".join(word for word in declaration.split() if word not in ignored))


def wrapped_asm(name: str, source: str, arguments: int) -> Template | None:
    """The `asm` statement of a function that does nothing else, and None for any other."""
    code = re.sub(rf"({_STRING})|//[^\n]*|/\*.*?\*/", lambda m: m[1] or " ", source, flags=re.S)
    found = _WRAPPER.fullmatch(re.sub(rf"({_STRING})|\s+", lambda m: m[1] or " ", code).strip())
    if not found or found["name"] != name:
        return None
    result = _dtype_of(found["head"])
    if not found["result"] == found["output"] == found["returned"] or (
        found["result"] and (result is None or result != _dtype_of(found["type"]))
    ):
        return None
    declared = re.findall(r"([\w\s*]+?)\b(\w+)\s*(?:,|$)", found["parameters"])
    parameters = {each: (i, _dtype_of(kind)) for i, (kind, each) in enumerate(declared)}
    operands = []
    for constraint, parameter in re.findall(_OPERAND, found["inputs"] or ""):
        position, dtype = parameters.get(parameter, (0, None))
        if dtype is None or _REGISTER_BITS.get(constraint) != _compiler.bits_of(_held_as(dtype)):
            return None
        operands.append((position, dtype))
    if len(declared) != arguments:
        raise CompileError(f"{name} takes {len(declared)} arguments, but is given {arguments}")
    text = "".join(map(ast.literal_eval, re.findall(_STRING, found["text"])))
    return Template(text, operands, result, bool(found["volatile"] or found["clobbers"]))


def _held_as(dtype: str) -> str:
    return "uint64" if dtype == POINTER else dtype


_FORMAT = r"\.global .* \$str\S* = .*;"
_PRELUDE = """
struct ww_pointer {
  void* address;
  template <class T> __device__ operator T*() const { return static_cast<T*>(address); }
};
template <class To, class From> __device__ To ww_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
"""


def _program(name: str, source: str, dtypes: Sequence[str], result: str | None) -> str:
    """A kernel that calls the function, on operands that are placeholders in `asm` statements."""

    def c_type(dtype: str) -> str:
        if dtype != POINTER and dtype not in _C_TYPES:
            raise CompileError(
                f"a {dtype} cannot pass to or from CUDA C++", fix="reinterpret it as an integer"
            )
        return _C_TYPES.get(dtype, "ww_pointer")

    def word(dtype: str) -> tuple[int, str, str]:
        bits = max(_compiler.bits_of(_held_as(dtype)), 16)
        return bits, f"uint{bits}_t", {16: "h", 32: "r", 64: "l"}[bits]

    body, arguments = [], []
    for i, dtype in enumerate(dtypes, 1 if result else 0):
        arguments.append(f"ww_bits<{c_type(dtype)}>(ww_{i})")
        bits, holder, constraint = word(dtype)
        body.append(f'{holder} ww_{i}; asm volatile("mov.b{bits} %0, ww_operand_{i};"')
        body.append(f'    : "={constraint}"(ww_{i}));')
    call = f"{name}({', '.join(arguments)})"
    if result:
        value = f"static_cast<{c_type(result)}>({call})"
        bits, holder, constraint = word(result)
        call = f'asm volatile("mov.b{bits} ww_operand_0, %0;" :: "{constraint}"('
        call += f"ww_bits<{holder}>({value})))"

    lines = [f"typedef {_C_TYPES[dtype]} {alias};" for alias, dtype in _FIXED_WIDTH.items()]
    mentioned = " ".join([source, *arguments, call])
    lines += ["#include <cuda_fp16.h>"] * ("half" in mentioned)
    lines += ["#include <cuda_bf16.h>"] * ("bfloat16" in mentioned)
    lines += [_PRELUDE, '#line 1 "source_code"', source, '#line 1 "call"']
    return "\n".join([*lines, 'extern "C" __global__ void ww_entry() {', *body, f"{call};", "}"])


def compiled(name: str, source: str, dtypes: Sequence[str], result: str | None) -> Template:
    """The body that NVRTC makes of a call with arguments of these types."""
    library = nvrtc.find_library()
    if library is None:
        raise CompileError(
            f"{name} does more than wrap one asm statement, so it needs NVRTC, which was not found",
            fix="run `pip install nvidia-cuda-nvrtc`, or write it with T.ptx.inline",
        )
    ptx = nvrtc.compile_to_ptx(_program(name, source, dtypes, result), library)
    outside, _, body = re.sub(r"//[^\n]*", "", ptx).partition(".visible .entry ww_entry()")
    body = body[body.index("{") + 1 : body.rindex("}")]
    # printf is the one function that it may call, and its formats move into the body.
    body = "\n".join([*re.findall(_FORMAT, outside), body])
    outside = re.sub(rf"{_FORMAT}|\.extern \.func.* vprintf\b", "", outside)
    if symbol := re.search(r"^\.(?!version|target|address_size).*", outside, re.MULTILINE):
        raise CompileError(
            f"{name} needs more than its own body: it declares `{symbol[0].strip():.80}`",
            fix="use no global or __constant__ data, and no function that cannot be inlined",
        )
    if re.search(r"^\s*\.shared\b", body, re.MULTILINE):
        raise CompileError(f"{name} declares __shared__ memory", fix="pass it a buffer's pointer")

    # The body's registers would hide the kernel's, which have the same names.
    own = "|".join(re.findall(r"\.reg\s+\.\w+\s+%([A-Za-z]+)", body)) or "$^"
    body = re.sub(rf"%({own})(?![A-Za-z_])", r"%ww_\1", body).replace("%", "%%")
    # A return would end the kernel, so it jumps to the body's end instead.
    body = re.sub(r"\bret;", "bra ww_end;", re.sub(r"\bret;\s*$", "", body))
    body = re.sub(r"\n\s*\n", "\n", re.sub(r"\bww_operand_", "%", body))
    ending = "ww_end:\n" * ("ww_end" in body)
    return Template(f"{{{body.rstrip()}\n{ending}}}", list(enumerate(dtypes)), result, True)
