cmake_minimum_required(VERSION 3.18)
file(STRINGS include/pumice.h version REGEX "define PUMICE_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(pumice VERSION ${version} LANGUAGES C
        DESCRIPTION "Draws pictures and runs language models on the device at hand")

option(PUMICE_PROGRAM "Build the program as well as the library" ON)
option(PUMICE_PEER_NAMES "Install it as sd-cli, sd-server, llama-bench and llama-server too" OFF)
option(PUMICE_VULKAN "Build the Vulkan back end" ON)
option(PUMICE_TESTS "Build the tests" OFF)
option(PUMICE_WERROR "Treat warnings as errors" OFF)
option(PUMICE_SANITIZE "Build with ASan and UBSan" OFF)
set(PUMICE_VULKAN_TOOLS "${PROJECT_SOURCE_DIR}/.tools/vulkan" CACHE PATH
    "A prefix with glslc and the Vulkan headers, tried before the system's")
set(PUMICE_SHADERS_FROM "" CACHE PATH "Another build of these sources, whose shaders are copied")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# The program and both libraries are made of the same objects.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
if(PUMICE_WERROR)
    add_compile_options(-Werror)
endif()
if(PUMICE_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1)
    add_link_options(-fsanitize=address,undefined)
endif()

find_package(OpenMP REQUIRED)
find_package(PkgConfig REQUIRED)
include(GNUInstallDirs)
include(cmake/layers.cmake)
if(WIN32)
    include(src/base/windows/windows.cmake)
endif()

# Where dlopen finds pumice's own modules: beside the program, or in LIBDIR/pumice.
file(RELATIVE_PATH modules_from_programs
    "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/pumice")
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${modules_from_programs}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# A path that changes at installation is padded with empty entries, which mean the current folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# In order: a folder includes only from those before it.
foreach(layer base weights graph device plan tokens models image text engine)
    add_subdirectory(src/${layer})
endforeach()
include(cmake/library.cmake)
add_subdirectory(python)

if(PUMICE_PROGRAM)
    add_subdirectory(app/cli)
endif()
add_subdirectory(packaging)

if(PUMICE_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
