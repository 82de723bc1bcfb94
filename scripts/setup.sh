#!/usr/bin/env bash
# Installs what is missing for `build`, `test`, `test-c` (which leaves out Python), `cross` or `radv`,
# and does nothing when all is there.
set -euo pipefail
cd "$(dirname "$0")/.."

goal=${1:?usage: scripts/setup.sh build|test|test-c|cross|radv}

debian=(ca-certificates cmake gcc libc6-dev ninja-build pkg-config libcurl4-openssl-dev libexif-dev
    libjansson-dev libjpeg-dev libmicrohttpd-dev libpcre2-dev libpng-dev libssl-dev libutf8proc-dev
    libvulkan1 libwebp-dev)
# The shader compiler and the headers come from conda-forge where it can be reached, since
# Debian 12's predate cooperative matrices.
conda_vulkan=(shaderc=2026.2 spirv-tools=2026.4 libvulkan-headers)
debian_without_conda=(glslc libvulkan-dev)
conda_python=(python=3.12 pytorch-cpu pip)

if [[ $goal == test* ]]; then
    # Versions of clang-format and clang-tidy disagree, so take ours where the release has it.
    llvm=
    grep -qsE '^VERSION_CODENAME=(bookworm|jammy|noble)$' /etc/os-release && llvm=-14
    debian+=("clang-format$llvm" "clang-tidy$llvm" "libomp$llvm-dev" "clang$llvm"
        "libclang-rt$llvm-dev" libcmocka-dev fonts-noto-color-emoji unicode-cldr-core
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
    grep -qsx ID=debian /etc/os-release && debian+=(chromium) # Ubuntu has it only as a snap
    conda_vulkan+=(libvulkan-loader mesa-lavapipe vulkan-validation-layers)
    debian_without_conda+=(mesa-vulkan-drivers vulkan-validationlayers spirv-tools python3-venv)
    debian+=(dpkg-dev file fish mandoc zsh) # for the packages
    debian+=(g++) # for nvcc and the emulator of CUDA
elif [[ $goal == cross ]]; then
    debian+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user wine wine64 autoconf automake
        autopoint dpkg-dev libtool make xauth xvfb)
elif [[ $goal == radv ]]; then
    debian+=(libcmocka-dev mesa-vulkan-drivers)
fi

as_root=()
((EUID == 0)) || as_root=(sudo)

install_from_debian() {
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here, so these or their equivalents must be installed already: $*"
        return
    fi
    local installed package missing=()
    # A package counts under the names that it provides too, as pkgconf does for pkg-config.
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides} \n' |
        grep '^installed ' | tr ',\n' '  ')
    for package; do
        [[ $installed == *" $package "* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_from_conda() {
    local prefix=$PWD/$1 action=create spec is_complete=true
    shift
    for spec; do
        compgen -G "$prefix/conda-meta/${spec%=*}-[0-9]*.json" >/dev/null || is_complete=false
    done
    $is_complete && return
    [[ -f $prefix/conda-meta/history ]] && action=install
    echo "Installing from conda-forge into $prefix: $*"
    "$conda" "$action" -y -q -p "$prefix" --override-channels -c conda-forge "$@"
}

# Debian has SwiftShader only as a part of Chromium, from whose package it is unpacked.
unpack_swiftshader() (
    prefix=$PWD/.tools/swiftshader
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    # apt downloads as a user of its own.
    ((EUID)) || chown _apt .
    echo "Unpacking SwiftShader from chromium-common into $prefix"
    if ! apt-get -qq download chromium-common; then
        "${as_root[@]}" apt-get update -qq
        apt-get -qq download chromium-common
    fi
    mkdir unpacked
    dpkg-deb --fsys-tarfile ./*.deb | tar -x -C unpacked --strip-components=4 --wildcards '*swiftshader*'
    mv unpacked "$prefix"
)

conda=$(type -P micromamba mamba conda | head -n 1 || true)
if [[ $conda ]]; then
    install_from_debian "${debian[@]}"
    install_from_conda .tools/vulkan "${conda_vulkan[@]}"
else
    install_from_debian "${debian[@]}" "${debian_without_conda[@]}"
fi

if [[ $goal == cross ]]; then
    : "${conda:?The cross builds need micromamba, mamba or conda}"
    # Debian 12's MinGW has the old C runtime, and conda-forge's libraries the universal one.
    install_from_conda .tools/cross/mingw gcc_impl_win-64=14
    CONDA_SUBDIR=win-64 install_from_conda .tools/cross/windows libcurl libiconv libjpeg-turbo \
        libpng libwebp-base libwinpthread openssl pcre2 zlib
fi

if [[ $goal == test ]]; then
    if [[ $conda && ! -f .tools/python/pyvenv.cfg ]]; then
        install_from_conda .tools/python "${conda_python[@]}"
    elif [[ ! -x .tools/python/bin/pip ]]; then
        python3 -m venv .tools/python
    fi
    PIP_ROOT_USER_ACTION=ignore .tools/python/bin/python -m pip install -q -r requirements.txt
    if [[ ! -d .tools/swiftshader ]] && grep -qsx ID=debian /etc/os-release; then
        unpack_swiftshader
    fi
fi
