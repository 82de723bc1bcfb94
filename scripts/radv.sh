#!/usr/bin/env bash
# Runs shader_report with RADV standing in for each named chip, or for one of each Radeon tier.
set -euo pipefail
cd "$(dirname "$0")/.."

build=${PUMICE_BUILD:-build}
prefix=$PWD/.tools/radv
(($#)) || set -- polaris10 navi21 gfx1150

# Debian 12's Mesa has no cooperative matrices. That of its backports is unpacked, not installed,
# and the system's package lists stay as they are.
unpack_backport() (
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    # shellcheck disable=SC2016
    mirrors=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm')
    keys=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keys] ${mirrors%%$'\n'*} bookworm-backports main" >sources.list
    apt=(apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch")
    # apt downloads as a user of its own.
    ((EUID)) || chown _apt "$scratch"
    echo "Unpacking Mesa from bookworm-backports into $prefix"
    "${apt[@]}" update
    "${apt[@]}" download mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
    for package in *.deb; do
        dpkg -x "$package" unpacked
    done
    mkdir -p "$(dirname "$prefix")"
    mv unpacked "$prefix"
)

if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
    [[ -d $prefix ]] || unpack_backport
    libraries=("$prefix"/usr/lib/*-linux-gnu)
    export LD_LIBRARY_PATH=${libraries[0]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
else
    prefix=
fi
drivers=("$prefix"/usr/share/vulkan/icd.d/radeon_icd*.json)
export VK_DRIVER_FILES=${drivers[0]} VK_ICD_FILENAMES=${drivers[0]}

status=0
for chip; do
    # The stand-in complains that it sits on no bus.
    RADV_FORCE_FAMILY=$chip "$build/shader_report" 2>&1 | sed '/invalid pci bus info/d' || status=1
done
exit $status
