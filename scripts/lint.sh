#!/usr/bin/env bash
# lint.sh PYTHON BUILD: checks the format and runs the static analysers. `make lint` calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 build=$2
PATH=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH

mapfile -t sources < <(find include src plugins cli generate nccl python examples tests bench -name '*.[ch]' -o -name '*.cu*' -o -name '*.[ch]pp')
clang-format --dry-run --Werror "${sources[@]}"
ruff format --check .
ruff check .
mypy

# Every C file that this build compiles. Some tests compile a file of the library again, and each
# command for a file would be analysed, so theirs are left out.
mkdir -p "$build/lint"
"$python" - "$build" <<'PYTHON'
import json, shlex, sys
from pathlib import Path
def object_of(entry):
    words = shlex.split(entry["command"])
    return Path(entry["directory"], words[words.index("-o") + 1]).resolve()
build = Path(sys.argv[1]).resolve()
commands = json.loads((build / "compile_commands.json").read_text())
by_tests = [x for x in commands if build / "tests" in object_of(x).parents]
others = [x for x in commands if x not in by_tests]
covered = {x["file"] for x in others}
kept = others + [x for x in by_tests if x["file"] not in covered]
(build / "lint/compile_commands.json").write_text(json.dumps(kept))
PYTHON
for source in "${sources[@]}"; do
  if grep -qF "\"file\": \"$PWD/$source\"" "$build/compile_commands.json"; then echo "$source"; fi
done | xargs -P "$(nproc)" -n 4 clang-tidy -p "$build/lint" --quiet \
  --extra-arg=-Wno-ignored-optimization-argument 2> >(grep -Ev ' generated\.$|Processing file' >&2)
