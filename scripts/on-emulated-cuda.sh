#!/usr/bin/env bash
# Runs a command with the emulator as cuda0. tests/cuda/stand_in.h lists its settings.
set -euo pipefail
build=${PUMICE_BUILD:-$(cd "$(dirname "$0")/.." && pwd)/build}
export LD_LIBRARY_PATH=$build/tests/cuda${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$@"
