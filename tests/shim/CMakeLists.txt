# The driver that shim.h describes, and its manifest shim.json.
pkg_check_modules(jansson REQUIRED QUIET IMPORTED_TARGET jansson)
find_package(Threads REQUIRED)
set(generated "${PROJECT_BINARY_DIR}/src/device/generated")

add_library(shim MODULE driver.c faults.c memory.c objects.c physical.c pipelines.c profiles.c
                        queues.c reuse.c rewrite.c)
set_target_properties(shim PROPERTIES C_VISIBILITY_PRESET hidden
                                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_include_directories(shim PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_include_directories(shim SYSTEM PRIVATE "${generated}/headers")
target_compile_definitions(shim PRIVATE SHADER_FOLDER="${generated}")
target_link_libraries(shim PRIVATE PkgConfig::jansson Threads::Threads ${CMAKE_DL_LIBS})
# The loader opens and closes a driver several times, and the counts must last.
target_link_options(shim PRIVATE -Wl,-z,nodelete)

file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/shim.json" CONTENT [[{
    "file_format_version": "1.0.0",
    "ICD": {"library_path": "$<TARGET_FILE:shim>", "api_version": "1.4.0"}
}
]])

add_executable(sweep sweep.c)
add_dependencies(sweep shim)
target_compile_definitions(sweep PRIVATE SHIM_FILE="$<TARGET_FILE:shim>")
target_link_libraries(sweep PRIVATE pumice_engine PkgConfig::jansson ${CMAKE_DL_LIBS})
