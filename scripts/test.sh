#!/usr/bin/env bash
# Runs the named stages, or all of them. `make test` installs what they need.
set -euo pipefail
cd "$(dirname "$0")/.."

export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
export PUMICE_BUILD=${PUMICE_BUILD:-$PWD/build}
python=.tools/python/bin/python
clang_format=$(type -P clang-format-14 || echo clang-format)
clang_tidy=$(type -P clang-tidy-14 || echo clang-tidy)
jobs=2

stage_format() {
    find app include src tests -name '*.[ch]' -print0 | xargs -0 "$clang_format" --dry-run --Werror
    $python -m ruff format --check .
}

stage_release() {
    cmake -S . -B "$PUMICE_BUILD" -DCMAKE_BUILD_TYPE=Release -DPUMICE_TESTS=ON -DPUMICE_WERROR=ON
    cmake --build "$PUMICE_BUILD"
}

stage_lint() {
    $python -m ruff check .
    find python bench sample src -name '*.py' -print0 | xargs -0 $python -m mypy
    # clang-tidy counts aloud the warnings that it hides in system headers.
    find app src tests -name '*.c' -print0 |
        xargs -0 -n 4 -P $jobs "$clang_tidy" -p "$PUMICE_BUILD" --quiet 2>&1 |
        sed '/ warnings\? generated\.$/d'
}

stage_sanitize() {
    local build=$PUMICE_BUILD/sanitize
    cmake -S . -B "$build" -DPUMICE_TESTS=ON -DPUMICE_SANITIZE=ON
    cmake --build "$build"
    (cd "$build" && ctest --output-on-failure --no-tests=error)
    "$build/check_kernels" --backend cpu
    VK_DRIVER_FILES=/dev/null PUMICE_BUILD=$build $python -m pytest -q tests/python/test_pull.py
    LSAN_OPTIONS=suppressions=$PWD/scripts/driver_leaks.txt PUMICE_TEST_BACKEND=vulkan \
        PUMICE_TEST_TIER=plain scripts/on-lavapipe.sh env -u VK_INSTANCE_LAYERS "$build/test_plan_plan"
}

stage_neon() {
    local build=$PUMICE_BUILD/neon
    cmake -S tests/kernels/bare -B "$build" -DCMAKE_SYSTEM_NAME=Linux \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
    cmake --build "$build"
    local rows
    for rows in i8mm dotprod neon; do
        qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu "$build/check_kernels" --only "_$rows"
    done
}

stage_vulkan() {
    # The loader carries on without a layer that it cannot load.
    local loader_log
    loader_log=$(VK_LOADER_DEBUG=layer scripts/on-lavapipe.sh "$PUMICE_BUILD/pumice" devices 2>&1)
    if ! grep -q 'Insert instance layer.*KHRONOS_validation' <<<"$loader_log"; then
        printf '%s\nThe validation layer did not load.\n' "$loader_log" >&2
        return 1
    fi
    scripts/on-lavapipe.sh "$PUMICE_BUILD/check_kernels" --backend vulkan
    PUMICE_TEST_BACKEND=vulkan scripts/on-lavapipe.sh "$PUMICE_BUILD/test_plan_plan"
    PUMICE_TEST_BACKEND=vulkan scripts/on-lavapipe.sh "$PUMICE_BUILD/test_plan_precision"
    # Subgroups of 4 and 16 lanes, beside the usual 8. At 16, lavapipe 26.2's compiler crashes on
    # most shaders, and softmax is the one left that works across lanes.
    local plain=(scripts/on-lavapipe.sh "$PUMICE_BUILD/check_kernels" --backend vulkan --tier plain)
    LP_NATIVE_VECTOR_WIDTH=128 timeout 600 "${plain[@]}"
    LP_NATIVE_VECTOR_WIDTH=512 timeout 600 "${plain[@]}" --only softmax
}

stage_pytest() {
    # lavapipe compiles on one core, so its tests and the others run side by side.
    local log=$PUMICE_BUILD/pytest-vulkan.log status=0
    scripts/on-lavapipe.sh $python -m pytest -q tests/python -k vulkan >"$log" 2>&1 &
    scripts/on-lavapipe.sh $python -m pytest -q tests/python -k "not vulkan" || status=1
    wait $! || status=1
    cat "$log"
    return $status
}

run_stages() {
    for stage; do
        echo "== $stage (at $SECONDS s)"
        "stage_$stage"
    done
}

if (($#)); then
    run_stages "$@"
else
    run_stages format release
    # lavapipe compiles on one core for minutes, so that stage runs beside the others.
    run_stages vulkan >"$PUMICE_BUILD/vulkan.log" 2>&1 &
    vulkan=$!
    trap 'kill $vulkan 2>/dev/null || true' EXIT
    run_stages lint sanitize neon pytest
    status=0
    wait $vulkan || status=$?
    cat "$PUMICE_BUILD/vulkan.log"
    ((status == 0))
fi
echo "== passed in $SECONDS s"
