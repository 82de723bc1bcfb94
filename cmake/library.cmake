# libpumice, shared and static, and the files through which other builds find it.

get_property(layers GLOBAL PROPERTY pumice_layers)
get_property(packages GLOBAL PROPERTY pumice_packages)
list(REMOVE_DUPLICATES packages)
pkg_check_modules(pumice_packages REQUIRED QUIET IMPORTED_TARGET ${packages})
set(system_libraries ${OpenMP_C_LIB_NAMES} ${CMAKE_DL_LIBS} ${platform_libraries} m)

# All layers as one object, in which only the public names are still global.
set(whole "${PROJECT_BINARY_DIR}/pumice${CMAKE_C_OUTPUT_EXTENSION}")
list(TRANSFORM layers REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
add_custom_command(OUTPUT "${whole}" DEPENDS ${layers}
    COMMAND "${CMAKE_LINKER}" -r -d --whole-archive ${archives} -o "${whole}"
    COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=pumice_* "${whole}"
    COMMENT "Joining the layers" VERBATIM)
add_custom_target(pumice_whole DEPENDS "${whole}")

add_library(pumice_shared SHARED "${whole}")
target_link_libraries(pumice_shared PRIVATE PkgConfig::pumice_packages ${system_libraries})
if(UNIX)
    # Threads of OpenMP outlive a call, so the code must outlive dlclose.
    target_link_options(pumice_shared PRIVATE LINKER:--no-undefined,-z,nodelete)
else()
    target_link_options(pumice_shared PRIVATE LINKER:--exclude-libs,ALL)
endif()
# The number changes only if programs must be built again, which test_abi.py prevents.
set_target_properties(pumice_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
    INSTALL_RPATH "$ORIGIN;$ORIGIN/pumice")

add_library(pumice_static STATIC "${whole}")
target_link_libraries(pumice_static INTERFACE PkgConfig::pumice_packages ${system_libraries})

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/pumice")
foreach(kind shared static)
    add_dependencies(pumice_${kind} pumice_whole)
    add_library(pumice::${kind} ALIAS pumice_${kind})
    set_target_properties(pumice_${kind} PROPERTIES OUTPUT_NAME pumice EXPORT_NAME ${kind}
        LINKER_LANGUAGE C)
    target_include_directories(pumice_${kind} INTERFACE
        "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
        "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
    install(TARGETS pumice_${kind} EXPORT pumice-${kind}
        RUNTIME COMPONENT library
        LIBRARY COMPONENT library NAMELINK_COMPONENT development
        ARCHIVE COMPONENT development)
    install(EXPORT pumice-${kind} NAMESPACE pumice:: DESTINATION "${package_folder}"
        COMPONENT development)
endforeach()
install(FILES include/pumice.h TYPE INCLUDE COMPONENT development)

# These files name the others relative to themselves, so that the prefix can move.
file(RELATIVE_PATH headers_from_libraries
    "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN packages " " package_names)
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE system_flags)
list(JOIN system_flags " " system_flags)
list(JOIN pumice_packages_STATIC_LDFLAGS " " package_flags)
foreach(name pumice.pc pumice-static.pc pumice-config.cmake)
    configure_file(cmake/${name}.in package/${name} @ONLY)
endforeach()
include(CMakePackageConfigHelpers)
set(written "${PROJECT_BINARY_DIR}/package")
write_basic_package_version_file("${written}/pumice-config-version.cmake"
    COMPATIBILITY SameMajorVersion)
install(FILES "${written}/pumice.pc" "${written}/pumice-static.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT development)
install(FILES "${written}/pumice-config.cmake" "${written}/pumice-config-version.cmake"
    DESTINATION "${package_folder}" COMPONENT development)
