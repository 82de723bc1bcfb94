# For Windows on x86-64, with the compiler of `scripts/setup.sh cross` and the libraries of
# scripts/cross-libraries.sh.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
get_filename_component(cross_tools "${CMAKE_CURRENT_LIST_DIR}/../../.tools/cross" REALPATH)
set(CMAKE_C_COMPILER "${cross_tools}/mingw/bin/x86_64-w64-mingw32-gcc")
set(CMAKE_RC_COMPILER "${cross_tools}/mingw/bin/x86_64-w64-mingw32-windres")
set(CMAKE_PREFIX_PATH "${cross_tools}/windows/Library")
# Without it, -liconv would not be found.
foreach(kind EXE SHARED)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${CMAKE_PREFIX_PATH}/lib")
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} "${cross_tools}/windows/Library/lib/pkgconfig")
