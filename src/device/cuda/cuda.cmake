# The CUDA back end: a module that the library loads at run time, with each file of kernels in it.

cmake_policy(VERSION 3.21) # for DEPFILE
set(cuda_folder "${CMAKE_CURRENT_LIST_DIR}")
set(cuda_generated "${CMAKE_CURRENT_BINARY_DIR}/cuda_generated")
file(MAKE_DIRECTORY "${cuda_generated}")

# Code for sm_80 runs on all of 8.x. Later cards than Hopper compile the PTX when they first meet it.
set(PUMICE_CUDA_CODE "arch=compute_80,code=sm_80;arch=compute_90,code=[sm_90,compute_90]"
    CACHE STRING "What nvcc generates from the kernels that every card runs")
set(PUMICE_NVCC_FLAGS "" CACHE STRING "More flags for nvcc")

file(GLOB kernel_sources CONFIGURE_DEPENDS "${cuda_folder}/kernels/*.cu")
foreach(source ${kernel_sources})
    get_filename_component(name "${source}" NAME_WE)
    set(code ${PUMICE_CUDA_CODE})
    if(name MATCHES "_hopper$")
        set(code arch=compute_90a,code=sm_90a)
    endif()
    list(TRANSFORM code PREPEND --generate-code=)
    set(fatbin "${cuda_generated}/${name}.fatbin")
    add_custom_command(OUTPUT "${fatbin}" DEPENDS "${source}" DEPFILE "${fatbin}.d"
        COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -fatbin -std=c++17 ${code}
                -Xfatbin=-compress-all
                ${PUMICE_NVCC_FLAGS} $<$<BOOL:${PUMICE_WERROR}>:--Werror=all-warnings>
                "-I${PROJECT_SOURCE_DIR}/src" "-I${cuda_folder}" -MD -MF "${fatbin}.d"
                "${source}" -o "${fatbin}"
        COMMENT "Compiling the kernels of ${name}.cu" COMMAND_EXPAND_LISTS VERBATIM)
    add_custom_target(cuda_${name} DEPENDS "${fatbin}")
    list(APPEND kernel_targets cuda_${name})
    list(APPEND fatbins "${fatbin}")
    string(APPEND images "IMAGE(${name}, \"${fatbin}\");\n")
    string(APPEND rows "    {\"${name}\", ${name}_image},\n")
endforeach()

file(GLOB host_sources CONFIGURE_DEPENDS "${cuda_folder}/*.c")
add_library(cuda_host OBJECT ${host_sources})
target_link_libraries(cuda_host PUBLIC pumice_device)
set_target_properties(cuda_host PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_options(cuda_host PUBLIC LINKER:--no-undefined,--exclude-libs,ALL)

configure_file("${cuda_folder}/kernel_files.c.in" "${cuda_generated}/kernel_files.c" @ONLY)
set_source_files_properties("${cuda_generated}/kernel_files.c" PROPERTIES OBJECT_DEPENDS "${fatbins}")
add_library(pumice_cuda_module MODULE "${cuda_generated}/kernel_files.c")
add_dependencies(pumice_cuda_module ${kernel_targets})
target_link_libraries(pumice_cuda_module PRIVATE cuda_host CUDA::cuda_driver)
# The toolkit's libcuda is only for linking, so no path to it is kept.
set_target_properties(pumice_cuda_module PROPERTIES OUTPUT_NAME pumice-cuda INSTALL_RPATH ""
    INSTALL_RPATH_USE_LINK_PATH OFF C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
install(TARGETS pumice_cuda_module LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/pumice"
    COMPONENT cuda)
