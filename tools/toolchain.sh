#!/usr/bin/env bash
# usage: tools/toolchain.sh build|lint|wheel
#
# Finds what the build or the linters need, installs what is missing, and prints the shell lines
# that select it all. The system's own copy is preferred, then Debian's, then conda-forge's, which
# goes into .toolchain/ and needs no root. A wheel for other machines takes it all from conda-forge.
set -euo pipefail

group=${1:?usage: tools/toolchain.sh build|lint|wheel}
prefix=$PWD/.toolchain/$group
exec 3>&1 1>&2  # only `emit` writes to standard output

emit() { printf 'export %s=%q\n' "$1" "$2" >&3; }

# first TEST NAME...: prints the path of the first program that passes the test.
first() {
  local test=$1 name
  shift
  for name; do
    if command -v "$name" >/dev/null && "$test" "$name" >/dev/null 2>&1; then
      command -v "$name"
      return
    fi
  done
  return 1
}

is_22() { [[ $("$1" --version) =~ (^|version\ )22\. ]]; }
is_usable_llvm() { is_22 "$1" && "$1" --link-static --libfiles nvptx; }
is_cxx20() { "$1" -std=c++20 -fsyntax-only -x c++ - <<<'#include <bit>
static_assert(std::bit_cast<unsigned>(0) == 0);'; }
is_usable_python() {
  "$1" -c 'import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 11) and os.path.exists(sysconfig.get_path("include") + "/Python.h")'
}

python() { first is_usable_python ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; }
cxx() { first is_cxx20 ${CXX:+"$CXX"} c++ g++ clang++; }
llvm() { first is_usable_llvm ${LLVM_CONFIG:+"$LLVM_CONFIG"} llvm-config-22 llvm-config; }
clang_tool() { first is_22 "$1-22" "$1"; }

# header NAME [CONDITION]: whether the compiler finds it, and its macros meet the condition.
header() {
  printf '#include <%s>\n#if !(%s)\n#error\n#endif\n' "$1" "${2:-1}" |
    "$(cxx)" -std=c++20 -E -x c++ - 2>/dev/null
}

# Prints the Debian name of each thing that is missing.
missing() {
  need() { "${@:2}" >/dev/null 2>&1 || echo "$1"; }
  if [[ $group == lint ]]; then
    need clang-format-22 clang_tool clang-format
    need clang-tidy-22 clang_tool clang-tidy
    return
  fi
  need "python3-dev python3-venv" python
  need g++ cxx
  need llvm-22-dev llvm
  need libfmt-dev header fmt/core.h "FMT_VERSION >= 90000"
  need nlohmann-json3-dev header nlohmann/json.hpp "NLOHMANN_JSON_VERSION_MINOR >= 11"
  need libxxhash-dev header xxhash.h
  need zlib1g-dev header zlib.h
  need libzstd-dev header zstd.h
  header catch2/catch.hpp >/dev/null || need catch2 header catch2/catch_all.hpp
}

from_debian() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  command -v apt-get >/dev/null || return 1
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || return 1
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing from Debian: $*"
  "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "$@"
}

# conda-forge's libraries need its newer C++ runtime and linker, so they come with its compiler.
# That cannot see the system's headers, so Python comes too.
from_conda_forge() {
  local client packages=(clang-tools=22 clang-22)  # the second has clang-tidy's own headers
  if [[ $group != lint ]]; then
    packages=(gxx=14 "sysroot_linux-$(uname -m | sed s/x86_//)=2.28" python=3.12)
    packages+=(fmt nlohmann_json xxhash catch2 zlib zstd)
    [[ $group == build ]] && llvm >/dev/null || packages+=(llvmdev=22)
  fi
  client=$(first true micromamba mamba conda) || return 1
  echo "Installing from conda-forge into $prefix: ${packages[*]}"
  [[ -x $prefix/bin/g++ ]] ||
    "$client" create -qy -p "$prefix" --override-channels -c conda-forge "${packages[@]}" || return 1
  export PATH=$prefix/bin:$PATH CXX=$prefix/bin/g++ PYTHON=$prefix/bin/python
  emit CMAKE_PREFIX_PATH "$prefix"
  emit CONDA "$client"
}

# shellcheck disable=SC2046  # package names are to be split
if [[ $group == wheel ]]; then
  from_conda_forge || { echo "error: a wheel's toolchain needs micromamba, mamba or conda"; exit 1; }
  export LLVM_CONFIG=$prefix/bin/llvm-config
elif [[ -n $(missing) ]] && ! { from_debian $(missing) && [[ -z $(missing) ]]; }; then
  if ! from_conda_forge; then
    echo "error: these are missing:" $(missing)
    echo "  fix: install them, or install micromamba, which can fetch them without root"
    exit 1
  fi
fi

if [[ $group == lint ]]; then
  emit CLANG_FORMAT "$(clang_tool clang-format)"
  emit CLANG_TIDY "$(clang_tool clang-tidy)"
else
  emit PYTHON "$(python)"
  emit CXX "$(cxx)"
  emit CMAKE_PROGRAM_PATH "$("$(llvm)" --bindir)"
fi
