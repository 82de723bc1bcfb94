#!/usr/bin/env bash
# Runs a command with lavapipe as the only Vulkan driver, under the validation layer.
# With --shim first, lavapipe is wrapped in the build's shim, which tests/shim/shim.h describes.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

prefix=$root/.tools/vulkan
if [[ -d $prefix/share/vulkan/icd.d ]]; then
    export LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
else
    prefix=/usr
fi
drivers=("$prefix"/share/vulkan/icd.d/lvp_icd*.json)

export VK_DRIVER_FILES=${drivers[0]} PUMICE_SHIM_DRIVER=${drivers[0]}
if [[ $1 == --shim ]]; then
    VK_DRIVER_FILES=${PUMICE_BUILD:-$root/build}/shim.json
    shift
fi
export VK_ADD_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d
export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_LAYER_SETTINGS_PATH=$root/scripts/vk_layer_settings.txt
exec "$@"
