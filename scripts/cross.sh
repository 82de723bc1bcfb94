#!/usr/bin/env bash
# Builds pumice for `aarch64` and `windows`, or the one that is named, in build/NAME, and tests it
# under qemu or Wine against the native build, whose shaders it takes.
set -euo pipefail
cd "$(dirname "$0")/.."

export PUMICE_BUILD=${PUMICE_BUILD:-$PWD/build}
(($#)) || set -- aarch64 windows

scripts/setup.sh cross
for target; do
    scripts/cross-libraries.sh "$target"
    cmake -G Ninja -S . -B "$PUMICE_BUILD/$target" --toolchain "$PWD/cmake/cross/$target.cmake" \
        -DPUMICE_WERROR=ON -DPUMICE_CUDA=OFF -DPUMICE_SHADERS_FROM="$PUMICE_BUILD"
    cmake --build "$PUMICE_BUILD/$target"
    # Wine has Vulkan only where it has a display.
    xvfb-run -a .tools/python/bin/python -m pytest -q --slow tests/python/test_cross.py -k "$target"
done
