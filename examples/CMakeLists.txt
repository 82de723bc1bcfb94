# A project of its own, which uses an installed pumice. See docs/library.md.
cmake_minimum_required(VERSION 3.18)
project(pumice_example C)

find_package(pumice 0.1 REQUIRED OPTIONAL_COMPONENTS static)

add_executable(draw draw.c)
target_link_libraries(draw PRIVATE pumice::shared)

if(pumice_static_FOUND)
    add_executable(draw_static draw.c)
    target_link_libraries(draw_static PRIVATE pumice::static)
endif()
