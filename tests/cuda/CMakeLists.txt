# The CUDA back end without a card: see stand_in.h. All of it is written to this folder of the
# build, which scripts/on-emulated-cuda.sh puts before the real module and driver.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(CMAKE_BUILD_WITH_INSTALL_RPATH OFF)
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
set_directory_properties(PROPERTIES COMPILE_OPTIONS "-Wall;-g1" LINK_OPTIONS "")
include_directories(. "${PROJECT_SOURCE_DIR}/src")
include_directories(SYSTEM $<TARGET_PROPERTY:cuda_host,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)

add_library(cuda_stand_in SHARED driver.cpp fibers.cpp instructions.cpp memory.cpp streams.cpp
    tensor_copies.cpp wgmma.cpp)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(cuda_stand_in PRIVATE -O2 -fno-semantic-interposition -fcf-protection=none)
target_link_libraries(cuda_stand_in PRIVATE ${CMAKE_DL_LIBS})
target_link_options(cuda_stand_in PRIVATE LINKER:-Bsymbolic)

add_custom_target(emulated_cuda DEPENDS emulated_module)
file(GLOB kernel_sources CONFIGURE_DEPENDS *.cu "${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/*.cu")
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
foreach(source ${kernel_sources})
    get_filename_component(name "${source}" NAME_WE)
    add_library(emulated_${name} MODULE "${source}")
    set_target_properties(emulated_${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
    target_compile_options(emulated_${name} PRIVATE -xc++ -O1 -fpermissive -fno-strict-aliasing
        -fno-exceptions -Wno-unknown-pragmas -Wno-sign-compare -Wno-maybe-uninitialized
        -fsanitize=thread,alignment -fno-sanitize-recover=alignment
        --param=tsan-instrument-func-entry-exit=0)
    target_link_libraries(emulated_${name} PRIVATE cuda_stand_in)
    add_dependencies(emulated_cuda emulated_${name})
    string(APPEND rows "    {\"${name}\", (const uint8_t *)\"${name}\"},\n")
endforeach()

configure_file("${PROJECT_SOURCE_DIR}/src/device/cuda/kernel_files.c.in" kernel_files.c @ONLY)
add_library(emulated_module MODULE "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.c")
set_target_properties(emulated_module PROPERTIES OUTPUT_NAME pumice-cuda)
target_link_libraries(emulated_module PRIVATE cuda_host cuda_stand_in)
if(PUMICE_SANITIZE)
    target_link_options(emulated_module PRIVATE -fsanitize=address,undefined)
endif()
add_dependencies(emulated_module emulated_deliver)

add_executable(launch_faulty launch_faulty.c)
target_link_libraries(launch_faulty PRIVATE cuda_stand_in)
add_dependencies(launch_faulty emulated_faulty)
