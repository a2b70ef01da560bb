#!/usr/bin/env bash
# Installs what is missing for the named purposes, and prints the Python to use.
#   build: a compiler and libraries    run: text's Python packages    cuda: nvcc
#   test, install (its tests), mpi (its tests), lint, fuzz, parallel, plots, tvm: their tools
#   uv: installs the Python packages with uv, which is much faster but ignores pip's settings
#   offline: unpacks the libraries in .deps, to copy elsewhere
# It touches the network only when something is missing. Messages go to standard error.
set -euo pipefail
cd "$(dirname "$0")/.."
exec 3>&1 1>&2

apt_get() {
  if ! command -v apt-get >/dev/null; then
    echo "setup: this is not Debian or Ubuntu; install the equivalents of: ${*:2}"
    exit 1
  fi
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get "$1" -y -qq --no-install-recommends "${@:2}"
}

packages=()
need_program() { command -v "$1" >/dev/null || packages+=("$2"); }
need_header() {
  local prefixes prefix
  IFS=: read -ra prefixes <<<"/usr:/usr/local:.deps/usr:${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    [ ! -e "$prefix/include/$1" ] || return 0
  done
  packages+=("$2")
}

has_requirements() {
  "$1" - "${requirements[@]}" 2>/dev/null <<'PYTHON'
import re, sys
from importlib.metadata import version
for line in (line for path in sys.argv[1:] for line in open(path)):
    name, relation, wanted = re.match(r"([\w.-]+)([=>]=)?([\d.]*)", line).groups()
    have = version(name)
    assert relation != "==" or have.startswith(wanted)
    assert relation != ">=" or int(have.split(".")[0]) >= int(wanted.split(".")[0])
PYTHON
}

# With the cache on the same file system, installing a file is making a link.
install_with_uv() {
  "$python" -m pip install -q uv &&
    "$python" -m uv pip install -q --python "$python" --cache-dir .venv/uv-cache "${requirements[@]/#/-r}"
}

choose_python() {
  for python in .venv/bin/python python3; do
    ! has_requirements "$python" || return 0
  done
  python=.venv/bin/python
  if ! "$python" -m pip --version >/dev/null 2>&1; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_get install python3-venv
    python3 -m venv .venv
  fi
  echo "setup: installing ${requirements[*]} in .venv"
  { $use_uv && install_with_uv; } || "$python" -m pip install -q "${requirements[@]/#/-r}"
}

unpack_libraries() {
  mkdir -p .deps
  apt-get download libjson-c5 libjson-c-dev libcmocka0 libcmocka-dev libdlpack-dev
  for package in ./lib{json-c,cmocka,dlpack}*.deb; do
    dpkg -x "$package" .deps
    rm "$package"
  done
}

need_program cc gcc
need_program cmake cmake
need_header stdio.h libc6-dev
need_header json-c/json.h libjson-c-dev
need_header dlpack/dlpack.h libdlpack-dev
requirements=()
use_uv=false
for purpose in "$@"; do
  case "$purpose" in
    build) continue ;;
    uv) use_uv=true; continue ;;
    offline) unpack_libraries; continue ;;
    cuda)
      need_program g++ g++
      if command -v nvcc >/dev/null || [ -x "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" ]; then
        continue
      fi ;;
    mpi)
      need_program ip iproute2
      need_program pgrep procps
      continue ;;
    fuzz)
      need_program clang clang
      compgen -G '/usr/lib/llvm-*/lib/clang/*/lib/*/libclang_rt.fuzzer*' >/dev/null ||
        packages+=(libclang-rt-dev)
      continue ;;
    parallel) need_program ninja ninja-build ;;
    install)
      need_program g++ g++
      need_program git git
      need_program pkg-config pkgconf ;;
    test)
      need_header cmocka.h libcmocka-dev
      python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
        2>/dev/null || packages+=(python3-dev) ;;
  esac
  need_program python3 python3
  requirements+=("scripts/requirements/$purpose.txt")
done
[ -e /etc/ssl/certs/ca-certificates.crt ] || ! command -v apt-get >/dev/null || packages+=(ca-certificates)

if [ ${#packages[@]} -gt 0 ]; then
  echo "setup: installing ${packages[*]}"
  apt_get install "${packages[@]}"
fi
python=python3
[ ${#requirements[@]} -eq 0 ] || choose_python
echo "$python" >&3
