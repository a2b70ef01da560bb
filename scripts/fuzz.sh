#!/usr/bin/env bash
# Builds the targets in tests/fuzz with clang, under AddressSanitizer and UBSan, and runs them.
#   fuzz.sh quick [NAME...]     a fixed number of seeded mutations of the seeds
#   fuzz.sh SECONDS [NAME...]   that long for each target, going on from what earlier runs found
# NAME is that of tests/fuzz/fuzz_NAME.c; the default is all. A failing input is kept in
# build-fuzz/found, and `build-fuzz/tests/fuzz_NAME FILE` runs it again.
set -euo pipefail
cd "$(dirname "$0")/.."
build=build-fuzz

if [[ ! ${1:-} =~ ^(quick|[1-9][0-9]*)$ ]]; then
  echo "usage: $0 quick|SECONDS [NAME...]" >&2
  exit 2
fi
length=$1
names=("${@:2}")
if [ ${#names[@]} -eq 0 ]; then
  names=(tests/fuzz/fuzz_*.c)
  names=("${names[@]#*/fuzz_}")
  names=("${names[@]%.c}")
fi
jobs=${JOBS:-$(nproc)}

# A quick run spends most of its time building, so it goes without optimisation.
optimise=$([ "$length" = quick ] && echo -O0 || echo -O1)
cmake -S . -B $build -DCMAKE_C_COMPILER="${CLANG:-clang}" -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_C_FLAGS="$optimise -gline-tables-only -fsanitize=fuzzer-no-link" \
  -DGALOP_SANITIZE=address,undefined -DGALOP_CUDA=OFF -DGALOP_TESTS=ON -DGALOP_FUZZ=ON \
  -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF >/dev/null
MAKEFLAGS=-s cmake --build $build -j "$jobs" --target galop-archive "${names[@]/#/fuzz_}" >&2

TMPDIR=$(mktemp -d)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR build length

fuzz() {
  local name=$1 corpus=$build/corpus/$1 log=$build/$1.log
  local options=(-timeout=10 -rss_limit_mb=2048 -malloc_limit_mb=512 -print_final_stats=1
    "-artifact_prefix=$build/found/$name-")
  if [ "$length" = quick ]; then
    corpus=$TMPDIR/$name
    options+=(-seed=1 -runs=20000 -max_total_time=2)
  else
    options+=("-max_total_time=$length")
  fi
  [ ! -e "tests/fuzz/$name.dict" ] || options+=("-dict=tests/fuzz/$name.dict")
  mkdir -p "$corpus" "$build/found"
  if "$build/tests/fuzz_$name" "${options[@]}" "$corpus" "tests/fuzz/seeds/$name" >"$log" 2>&1; then
    echo "fuzz $name: no fault in $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") inputs"
  else
    grep -Ev '^#[0-9]|NEW_FUNC' "$log" | tail -n 60 >&2
    echo "fuzz $name: FAILED; see $log" >&2
    return 1
  fi
}
export -f fuzz
printf '%s\n' "${names[@]}" | xargs -P "$jobs" -n 1 bash -c 'fuzz "$1"' fuzz
