#!/usr/bin/env bash
# Tests the CUDA back end of a build with tests. docs/cuda.md describes the stages.
# Each check is a process of its own under a time limit, so that one fault hides no other.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

build=${PUMICE_BUILD:-$PWD/build}
logs=${PUMICE_LOGS:-$build/cuda-logs}
python=${PUMICE_PYTHON:-.tools/python/bin/python}
jobs=${PUMICE_JOBS:-$(nproc)}
limit=${PUMICE_LIMIT:-60}
export PUMICE_BUILD=$build PUMICE_TEST_BACKEND=cuda PUMICE_TEST_DEVICES=${PUMICE_TEST_DEVICES:-cuda}
export LD_LIBRARY_PATH=$build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

scheduling=graphs,branches,dependent-launch,carve-out,transfer-queue,mailbox,early-read
runtime_tests=(test_device_{order,runtime,fetch})
plan_tests=(test_plan_{plan,precision,fit,images,adapters})
kernels=("$build/check_kernels" --backend cuda)

# attempt NAME COMMAND...: one line for the outcome, and the end of the output if it fails.
attempt() {
    local name=$1 start=$SECONDS output status verdict=ok
    shift
    output=$(timeout -k 5 "$limit" "$@" 2>&1)
    status=$?
    ((status == 0)) || verdict=FAIL
    ((status != 124)) || verdict=TIMEOUT
    {
        flock 9
        printf '== %s: %s\n%s\n' "$name" "$*" "$output" >&9
        printf '%-7s %s (%d s)\n' "$verdict" "$name" $((SECONDS - start)) | tee -a "$logs/summary"
        if ((status)); then
            tail -n 6 <<<"$output" | cut -c 1-200 | sed 's/^/        /'
        elif [[ -n ${shows:-} ]]; then
            grep -E "$shows" <<<"$output"
        fi
    } 9>>"$logs/log"
    return $status
}

beside() {
    while (($(jobs -rp | wc -l) >= jobs)); do wait -n; done
    "$@" &
}

for_each_family() {
    local family families
    families=$("${kernels[@]}" --list) || attempt "list of kernels" "${kernels[@]}" --list
    for family in $families; do
        beside "$1" "$family" "${@:2}"
    done
    wait
}

check_family() {
    attempt "kernels $*" "${kernels[@]}" --family "$@" ||
        attempt "kernels $*, one by one" "${kernels[@]}" --family "$@" --mask $scheduling
}

sanitize_family() {
    attempt "$2 $1" compute-sanitizer --tool "$2" --error-exitcode 1 \
        "${kernels[@]}" --brief --family "$1"
}

time_family() {
    shows='^time' attempt "times $1" "${kernels[@]}" --family "$1" --time
}

check_program() {
    attempt "$1" "$build/$1" || PUMICE_TEST_TIER=ampere attempt "$1 as ampere" "$build/$1"
}

stage_runtime() {
    local test
    for test in "${runtime_tests[@]}"; do
        beside attempt "$test" "$build/$test"
    done
    wait
}

stage_doctor() {
    shows='driver|architecture|features|held' attempt doctor "$build/pumice" doctor --backend cuda
}

stage_kernels() {
    for_each_family check_family
}

stage_plans() {
    local test
    for test in "${plan_tests[@]}"; do
        beside check_program "$test"
    done
    wait
}

stage_memcheck() {
    for_each_family sanitize_family memcheck
}

stage_racecheck() {
    for_each_family sanitize_family racecheck
}

# check_models NAME FILES...
check_models() {
    limit=$((5 * limit)) shows='passed' attempt "$1" "$python" -m pytest -q --tb=line \
        -n $((jobs < 8 ? jobs : 8)) -k "[cuda or -cuda" "${@:2}"
}

check_all_models() {
    local files
    mapfile -t files < <(grep -lE '[( ]device[,)]' tests/python/test_*.py)
    check_models "models on $PUMICE_TEST_DEVICES" "${files[@]}" "$@"
}

stage_models() {
    check_all_models --slow
}

stage_kernel_times() {
    jobs=1 for_each_family time_family
}

stage_steps() {
    local model precision
    for model in z-image-turbo klein-4b; do
        for precision in exact fast; do
            shows=. attempt "$model $precision" "$build/pumice" bench --backend cuda \
                --model $model --precision $precision --profile
        done
    done
}

# Each feature is taken away in turn, which shows what it is worth.
stage_tokens() {
    local folder file mask
    folder=$(mktemp -d -p /dev/shm)
    file=$("$python" bench/make_language_file.py qwen3moe-30b "$folder" --layers 12)
    local bench=("$build/pumice" bench --backend cuda -m "$file" -ub 2048 -r 2)
    shows=. attempt tokens "${bench[@]}" -p 2048 -n 128 --profile
    for mask in graphs branches dependent-launch carve-out mailbox,early-read; do
        shows=tg128 attempt "tokens without $mask" "${bench[@]}" -p 0 -n 128 --mask-features $mask
    done
    rm -r "$folder"
}

stage_first_contact() {
    stage_runtime
    stage_kernels
    stage_doctor
    stage_plans
    stage_steps
    stage_tokens
    stage_memcheck
    stage_models
}

# The programs and all their libraries but the C library's, for a machine that cannot build them.
stage_pack() {
    local packed=$build/packed programs=(pumice check_kernels run_network run_language draw_in_turn)
    programs+=("${runtime_tests[@]}" "${plan_tests[@]}" libpumice-cuda.so)
    rm -rf "$packed"
    mkdir -p "$packed/lib"
    (cd "$build" && cp "${programs[@]}" packed) && strip "${programs[@]/#/$packed/}" || exit
    cp -r "$build/share" "$packed" || exit
    ldd "${programs[@]/#/$packed/}" | awk '$3 ~ /^\// { print $3 }' | sort -u |
        grep -vE '/lib(c|m|dl|pthread|resolv|cuda)\.so' | xargs cp -t "$packed/lib" || exit
    tar -C "$build" -czf "$packed.tar.gz" packed && du -h "$packed.tar.gz"
}

emulate() {
    LD_LIBRARY_PATH=$build/tests/cuda:$LD_LIBRARY_PATH
    limit=${PUMICE_LIMIT:-1200}
    [[ -f $build/tests/cuda/libcuda.so.1 ]] && return
    echo "skip    the emulated tests of CUDA: they need its toolkit, x86-64 and GCC"
    return 1
}

check_card_if_any() {
    local absence
    if absence=$("${kernels[@]}" --list 2>&1); then
        stage_runtime
        stage_kernels
    else
        echo "skip    CUDA's kernel tests on a card: ${absence#check_kernels: }"
    fi
}

stage_ci() (
    check_card_if_any
    emulate || return
    attempt test_device_cuda "$build/test_device_cuda"
    attempt test_device_order "$build/test_device_order"
    attempt "kernels, briefly" "${kernels[@]}" --brief
)

stage_emulated() (
    emulate || return
    attempt test_device_cuda "$build/test_device_cuda"
    stage_runtime
    stage_kernels
    PUMICE_CUDA_MULTIPROCESSORS=132 PUMICE_CUDA_ORDER=1 for_each_family check_family --brief
    PUMICE_CUDA_CARD=86 PUMICE_CUDA_MULTIPROCESSORS=28 for_each_family check_family --brief
    stage_plans
    PUMICE_TEST_ALL_CASES=1 check_models "language models" tests/python/test_language_{logits,caches}.py
    # CUDA ignores a tier of Vulkan's, but the name picks that tier's sample of the cases.
    PUMICE_TEST_DEVICES=cuda:plain check_all_models
)

: "${1:?usage: scripts/cuda.sh STAGE...}"
mkdir -p "$logs"
: >"$logs/log" && : >"$logs/summary" || exit
for stage; do
    declare -F "stage_$stage" >/dev/null || { echo "there is no stage $stage" >&2 && exit 2; }
done
for stage; do
    "stage_$stage"
done
echo "$(grep -c '^ok' "$logs/summary") checks passed; the whole output is in $logs/log"
! grep -v '^ok' "$logs/summary"
