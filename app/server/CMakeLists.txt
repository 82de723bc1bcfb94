pkg_check_modules(server_packages REQUIRED QUIET IMPORTED_TARGET jansson libmicrohttpd)

set(web "${PROJECT_SOURCE_DIR}/app/web")
file(GLOB_RECURSE web_files CONFIGURE_DEPENDS "${web}/*")
add_custom_command(OUTPUT page_files.c DEPENDS ${web_files} embed.cmake VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${web}" -DOUTPUT=page_files.c
        -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(pumice_server OBJECT ${sources} "${CMAKE_CURRENT_BINARY_DIR}/page_files.c")
target_include_directories(pumice_server PRIVATE . ../cli "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(pumice_server PUBLIC PkgConfig::server_packages)
