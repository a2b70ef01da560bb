#!/bin/sh
# An MPI launcher calls this in place of ssh. It runs the command here, with the host's name in
# GALOP_HOST and a temporary folder of its own.
set -eu
while [ "${1#-}" != "$1" ]; do shift; done
export GALOP_HOST="$1" TMPDIR="$TMPDIR/$1"
shift
mkdir -p "$TMPDIR"
exec sh -c "$*"
