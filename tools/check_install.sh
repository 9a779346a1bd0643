#!/usr/bin/env bash
# usage: tools/check_install.sh PYTHON...
#
# With each Python, installs the committed sources three ways: as a wheel that auditwheel has
# repaired, from the source archive, and from a git URL. Each must then run `warpwright demo` from
# another folder. That is three whole builds for each Python.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export WARPWRIGHT_CACHE_MB=0

for python in "${@:?usage: tools/check_install.sh PYTHON...}"; do
  rm -rf "${work:?}"/*
  git clone --quiet "$repository" source
  "$python" -m venv tools
  tools/bin/pip install --quiet auditwheel build patchelf
  tools/bin/python -m build --outdir built source >/dev/null  # the wheel is made from the archive
  PATH=$PWD/tools/bin:$PATH auditwheel repair --wheel-dir repaired built/*.whl
  tools/bin/python -m zipfile --list repaired/*.whl | grep licenses/LLVM.txt
  rm -rf source

  for package in repaired/*.whl built/*.tar.gz "git+file://$repository"; do
    echo "== $("$python" --version): $package"
    "$python" -m venv --clear user
    user/bin/pip install --quiet --no-cache-dir "$package"
    PATH='' user/bin/warpwright demo  # with no compiler to be found
  done
done
