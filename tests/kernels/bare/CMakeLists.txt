# check_kernels for the CPU with no library but the compiler's own, so that it can be cross-built.
cmake_minimum_required(VERSION 3.18)
project(bare_check_kernels C)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O2 -Wall -Wextra -Wshadow -Werror)
find_package(OpenMP REQUIRED)

get_filename_component(root ../../.. ABSOLUTE)
set(sources base/clock.c base/error.c base/file.c base/host_memory.c base/log.c base/memory.c
    base/platform.c
    weights/code_books.c weights/encoders.c weights/randomise.c weights/types.c)
list(TRANSFORM sources PREPEND "${root}/src/")
add_library(pumice_weights STATIC ${sources} printable.c)
target_include_directories(pumice_weights PUBLIC "${root}/src" "${root}/include")
target_link_libraries(pumice_weights PUBLIC OpenMP::OpenMP_C m)

file(GLOB sources CONFIGURE_DEPENDS "${root}/src/device/*.c")
add_library(pumice_device STATIC ${sources})
target_link_libraries(pumice_device PUBLIC pumice_weights)
include("${root}/src/device/cpu/cpu.cmake")

file(GLOB sources CONFIGURE_DEPENDS ../*.c)
add_executable(check_kernels ${sources})
target_link_libraries(check_kernels PRIVATE pumice_device)
