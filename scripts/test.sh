#!/usr/bin/env bash
# Runs the named stages of the tests. `make test` installs what they need, and runs them.
# With PUMICE_TEST_ALL set, as by `make test-all`, they run their slow cases too.
set -euo pipefail
cd "$(dirname "$0")/.."

export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
export PUMICE_BUILD=${PUMICE_BUILD:-$PWD/build}
python=.tools/python/bin/python
clang_format=$(type -P clang-format-14 || echo clang-format)
clang_tidy=$(type -P clang-tidy-14 || echo clang-tidy)
jobs=2
all=${PUMICE_TEST_ALL:-}
# Stages run side by side, so a thread that spins while it waits takes time from another.
export OMP_WAIT_POLICY=passive MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

validated() {
    PUMICE_TEST_BACKEND=vulkan scripts/on-lavapipe.sh --shim "$@"
}

unvalidated() {
    validated env -u VK_INSTANCE_LAYERS "$@"
}

stage_format() {
    find app examples include src tests -regextype egrep -regex '.*\.(c|h|cu|cuh|cpp)' -print0 |
        xargs -0 "$clang_format" --dry-run --Werror
    $python -m ruff format --check .
}

stage_release() {
    cmake -S . -B "$PUMICE_BUILD" -DCMAKE_BUILD_TYPE=Release -DPUMICE_TESTS=ON -DPUMICE_WERROR=ON
    cmake --build "$PUMICE_BUILD"
}

stage_lint() {
    $python -m ruff check .
    find python bench sample src -name '*.py' -print0 | xargs -0 $python -m mypy
    # By default the analyser takes 225000 steps through each function, and spends minutes going
    # round the same loops.
    local steps=10000
    [[ -z $all ]] || steps=50000
    local flags=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=$steps})
    # With this name defined, immintrin.h includes only the instructions that a file is compiled for.
    flags+=(--extra-arg=-D__SCE__)
    local left_out=(-path '*/windows/*')
    if [[ ! -f $PUMICE_BUILD/libpumice-cuda.so ]]; then
        echo "Not linting the CUDA back end, which needs its toolkit."
        left_out+=(-o -path '*/cuda/*')
    fi
    # clang-tidy counts aloud the warnings that it hides in system headers.
    find app examples src tests -name '*.c' -not \( "${left_out[@]}" \) -print0 |
        xargs -0 -n 4 -P $jobs "$clang_tidy" -p "$PUMICE_BUILD" --quiet "${flags[@]}" 2>&1 |
        sed '/ warnings\? generated\.$/d'
}

stage_sanitize() {
    local release=$PUMICE_BUILD
    local -x PUMICE_BUILD=$release/sanitize
    local -x LSAN_OPTIONS=suppressions=$PWD/scripts/driver_leaks.txt:print_suppressions=0
    cmake -S . -B "$PUMICE_BUILD" -DPUMICE_TESTS=ON -DPUMICE_SANITIZE=ON -DPUMICE_CUDA=OFF \
        -DCMAKE_C_FLAGS_RELEASE=-O1 -DPUMICE_SHADERS_FROM="$release"
    cmake --build "$PUMICE_BUILD"
    (cd "$PUMICE_BUILD" && ctest --output-on-failure --no-tests=error)
    "$PUMICE_BUILD/check_kernels" --backend cpu
    local served=(tests/python/test_server{,_images,_chat}.py ${all:+tests/python/test_server_load.py})
    VK_DRIVER_FILES=/dev/null $python -m pytest -q tests/python/test_pull.py "${served[@]}" \
        -k "not trained"
    PUMICE_SHIM_ROLL=1 PUMICE_TEST_TIER=plain unvalidated "$PUMICE_BUILD/test_plan_plan"
    PUMICE_SHIM_DEVICES=rx6950xt PUMICE_SHIM_HEAP=1G \
        unvalidated "$PUMICE_BUILD/test_device_runtime_faults"
    PUMICE_TEST_STRIDE=7 unvalidated $python -m pytest -q tests/python/test_faults.py -k sweep
}

stage_neon() {
    local build=$PUMICE_BUILD/neon
    cmake -S tests/kernels/bare -B "$build" -DCMAKE_SYSTEM_NAME=Linux \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
    cmake --build "$build"
    local rows
    for rows in i8mm dotprod neon; do
        qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu "$build/check_kernels" --brief \
            --only "_$rows"
    done
}

stage_cross() {
    scripts/cross.sh
}

stage_cuda() {
    PUMICE_JOBS=1 scripts/cuda.sh ci ${all:+emulated}
}

stage_fuzz() {
    scripts/fuzz.sh 2
}

stage_vulkan() {
    # The loader carries on without a layer that it cannot load.
    local loader_log test
    loader_log=$(VK_LOADER_DEBUG=layer validated "$PUMICE_BUILD/pumice" devices 2>&1)
    if ! grep -q 'Insert instance layer.*KHRONOS_validation' <<<"$loader_log"; then
        printf '%s\nThe validation layer did not load.\n' "$loader_log" >&2
        return 1
    fi
    local extent=(--brief)
    [[ -z $all ]] || extent=()
    PUMICE_SHIM_ROLL=1 validated "$PUMICE_BUILD/check_kernels" --backend vulkan "${extent[@]}"
    PUMICE_SHIM_ROLL=1 validated "$PUMICE_BUILD/test_plan_plan"
    for test in plan_precision device_kernel_choice engine_placement; do
        validated "$PUMICE_BUILD/test_$test"
    done
    for test in fit images; do
        PUMICE_TEST_TIER=plain validated "$PUMICE_BUILD/test_plan_$test"
    done
    PUMICE_SHIM_ROLL=1 validated "$PUMICE_BUILD/test_plan_adapters"
    for test in fetch runtime; do
        validated "$PUMICE_BUILD/test_device_$test"
        PUMICE_SHIM_DEVICES=rx6950xt validated "$PUMICE_BUILD/test_device_$test"
    done
}

# Subgroups of 4 and 16 lanes, beside the usual 8. At 16, lavapipe 26.2's compiler crashes on most
# shaders, and softmax is the one left that works across lanes.
stage_lanes() {
    local plain=(timeout 900 "$PUMICE_BUILD/check_kernels" --backend vulkan --tier plain)
    local across_lanes
    local -x PUMICE_SHIM_ROLL=1
    for across_lanes in experts cached delta attention matvec quantise rows group_norm peak softmax; do
        LP_NATIVE_VECTOR_WIDTH=128 unvalidated "${plain[@]}" --only "$across_lanes"
    done
    LP_NATIVE_VECTOR_WIDTH=512 validated "${plain[@]}" --only softmax
}

pytest_of() {
    scripts/on-lavapipe.sh --shim $python -m pytest -q --durations=12 ${all:+--slow} \
        tests/python --ignore tests/python/test_cross.py -k "$1"
}

shim_tests="(test_faults.py or test_devices.py)"

stage_pytest() {
    pytest_of "not vulkan and not $shim_tests"
}

stage_pytest_vulkan() {
    pytest_of "vulkan and not $shim_tests"
}

stage_faults() {
    pytest_of "$shim_tests"
}

: "${1:?usage: scripts/test.sh STAGE...}"
for stage; do
    echo "== $stage"
    TIMEFORMAT="== $stage took %0R s, with %0U s + %0S s of CPU time"
    time "stage_$stage"
done
