pkg_check_modules(cmocka REQUIRED QUIET IMPORTED_TARGET cmocka)

# Each tests/LAYER/test_NAME.c is the cmocka program test_LAYER_NAME. The other C files of its
# folder are linked into it.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */test_*.c)
foreach(source ${tests})
    string(REGEX REPLACE "(.*)/test_(.*)\\.c" "test_\\1_\\2" name ${source})
    get_filename_component(layer ${source} DIRECTORY)
    if(NOT TARGET support_${layer})
        file(GLOB support CONFIGURE_DEPENDS ${layer}/*.c)
        list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
        if(support)
            add_library(support_${layer} STATIC ${support})
            target_link_libraries(support_${layer} PUBLIC pumice_${layer} PkgConfig::cmocka)
        else()
            add_library(support_${layer} INTERFACE)
            target_link_libraries(support_${layer} INTERFACE pumice_${layer} PkgConfig::cmocka)
        endif()
    endif()
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE support_${layer})
    add_test(NAME ${name} COMMAND ${name})
endforeach()

# Each tests/tools/NAME.c is a program through which the Python tests reach inside the library.
file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
if(NOT PUMICE_VULKAN)
    list(FILTER tools EXCLUDE REGEX "/shader_report\\.c$")
endif()
foreach(source ${tools})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE pumice_engine)
endforeach()
if(TARGET shader_report)
    target_include_directories(shader_report SYSTEM
        PRIVATE $<TARGET_PROPERTY:pumice_device,INCLUDE_DIRECTORIES>)
endif()

# Every kernel row against an f64 reference, and its speed. It needs no test framework, so that it
# links in bare cross builds.
file(GLOB check_sources CONFIGURE_DEPENDS kernels/*.c)
if(check_sources)
    add_executable(check_kernels ${check_sources})
    target_link_libraries(check_kernels PRIVATE pumice_device)
    if(PUMICE_SANITIZE)
        # Instrumented, the references would take longer than the kernels that they check.
        list(FILTER check_sources INCLUDE REGEX "/(reference[^/]*|samples|verify)\\.c$")
        set_source_files_properties(${check_sources} PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
    endif()
endif()

if(PUMICE_VULKAN)
    add_subdirectory(shim)
endif()

# Its fibers are written for one processor, and its checks for one compiler.
if(TARGET cuda_host AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    add_subdirectory(cuda)
endif()
