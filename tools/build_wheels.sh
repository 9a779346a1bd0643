#!/usr/bin/env bash
# usage: tools/build_wheels.sh 3.12 3.13...
#
# Builds a manylinux_2_28 wheel in dist/ for each version of Python, on any Linux. conda-forge's
# compiler builds against glibc 2.28 whatever the system has, and its C++ runtime is linked in.
set -euo pipefail
cd "$(dirname "$0")/.."

: "${1:?usage: tools/build_wheels.sh 3.12 3.13...}"
mkdir -p .toolchain
tools/toolchain.sh wheel >.toolchain/wheel.env
source .toolchain/wheel.env
export LDFLAGS="-static-libstdc++ -static-libgcc"

for version; do
  python=$PWD/.toolchain/python$version
  [[ -d $python ]] || "$CONDA" create -qy -p "$python" --override-channels -c conda-forge "python=$version" pip
  "$python/bin/python" -m pip install --quiet --group build --group wheel
  rm -rf build/wheels/unrepaired build/wheels/CMakeCache.txt
  # All share one build folder, so only the bindings are compiled again.
  PATH=$python/bin:$PATH "$python/bin/python" -m pip wheel . --no-deps --no-build-isolation \
    --wheel-dir build/wheels/unrepaired -C build-dir=build/wheels
  PATH=$python/bin:$PATH LD_LIBRARY_PATH=$CMAKE_PREFIX_PATH/lib auditwheel repair \
    --plat "manylinux_2_28_$(uname -m)" --only-plat --wheel-dir dist build/wheels/unrepaired/*.whl
done
