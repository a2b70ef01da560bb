#!/usr/bin/env bash
# Installs what is missing for the named purposes, and prints the Python to use.
#   build: a compiler and libraries    run: text's Python packages    cuda: nvcc and NCCL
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
need_header() { has_header "$1" || packages+=("$2"); }
has_header() {
  local prefixes prefix
  IFS=: read -ra prefixes <<<"/usr:/usr/local:.deps/usr:${CMAKE_PREFIX_PATH:-}:${2:-}"
  for prefix in "${prefixes[@]}"; do
    [ ! -e "$prefix/include/$1" ] || return 0
  done
  return 1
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

# Kernels need a driver of their toolkit's major version, or a later one. The wheels have CUDA 13.
need_cuda() {
  local driver compiler nvcc
  driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\.[0-9]*\).*/\1/p') || true
  driver=${driver:-13.0}
  if [ "${driver%.*}" -lt 12 ]; then
    echo "setup: the NVIDIA driver is for CUDA $driver; Galop needs one for 12.0 or later (R525)"
    exit 1
  fi
  for nvcc in .deps/cuda/bin/nvcc nvcc "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    compiler=$("$nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\).*/\1/p') && break
  done
  if [ -z "$compiler" ] || [ "$compiler" -gt "${driver%.*}" ]; then
    if [ "${driver%.*}" = 12 ]; then
      install_cuda_12 "${driver#*.}"
      compiler=12
    else
      requirements+=(scripts/requirements/cuda.txt)
      compiler=13
    fi
  fi
  has_header nccl.h "${CUDA_HOME:-/usr/local/cuda}:${NCCL_HOME:-}" ||
    requirements+=("scripts/requirements/nccl$((compiler > 12 ? 13 : 12)).txt")
}

# No wheel has that nvcc. Galop needs 12.4 or later, and PTX needs a driver as new as its compiler.
install_cuda_12() {
  local conda version=12.$(($1 > 4 ? $1 : 4))
  if ! conda=$(type -P micromamba mamba conda | head -n 1) && [ -z "$conda" ]; then
    echo "setup: this NVIDIA driver needs the CUDA $version toolkit: install that, or micromamba" \
      "or conda to fetch it with, or update the driver to R580 or later"
    exit 1
  fi
  echo "setup: installing CUDA $version in .deps/cuda"
  "$conda" create -qy -p "$PWD/.deps/cuda" -c conda-forge "cuda-version=$version" cuda-nvcc-impl \
    cuda-nvrtc-dev libcublas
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
      need_program python3 python3
      need_cuda
      continue ;;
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
