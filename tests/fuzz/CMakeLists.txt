# The libFuzzer targets, a project of its own since they need Clang. See scripts/fuzz.sh.
cmake_minimum_required(VERSION 3.18)
project(pumice_fuzz C)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined -Wl,--wrap=file_map,--wrap=file_unmap,--wrap=file_give_back)
find_package(PkgConfig REQUIRED)
pkg_check_modules(packages REQUIRED QUIET IMPORTED_TARGET cmocka jansson libpcre2-8 libutf8proc)

# A target links only the files that it reaches.
get_filename_component(root ../.. ABSOLUTE)
set(folders base weights weights/names tokens tokens/template text text/grammar)
list(TRANSFORM folders REPLACE ".+" "${root}/src/\\0/*.c")
file(GLOB sources CONFIGURE_DEPENDS ${folders})
add_library(readers STATIC ${sources} checkpoints.c ../weights/drafts.c)
target_include_directories(readers PUBLIC "${root}/src" "${root}/include")
target_compile_definitions(readers
    PRIVATE DATA_FOLDER="${root}/src/tokens/data/")
target_link_libraries(readers PUBLIC PkgConfig::packages m)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source} harness.c)
    target_link_libraries(${name} PRIVATE readers)
endforeach()
