pkg_check_modules(program_packages REQUIRED QUIET IMPORTED_TARGET jansson libcrypto libcurl)

add_subdirectory(../server server)

pumice_sources(sources)
add_executable(pumice ${sources})
target_include_directories(pumice PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(pumice PRIVATE pumice_server pumice_engine PkgConfig::program_packages m)
if(TARGET pumice_cuda_module)
    add_dependencies(pumice pumice_cuda_module)
endif()

# The program looks for the sample model relative to itself. Copies, so that build/ can be moved.
file(GLOB sample_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/sample/*.gguf"
    "${PROJECT_SOURCE_DIR}/sample/*.safetensors" "${PROJECT_SOURCE_DIR}/sample/tokenizer.json")
foreach(path ${sample_files})
    get_filename_component(name "${path}" NAME)
    configure_file("${path}" "${PROJECT_BINARY_DIR}/share/pumice/sample/${name}" COPYONLY)
endforeach()

install(TARGETS pumice DESTINATION bin COMPONENT program)
install(FILES ${sample_files} DESTINATION share/pumice/sample COMPONENT program)
