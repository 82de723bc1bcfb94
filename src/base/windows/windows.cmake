# How all is compiled and linked for Windows, with MinGW and the universal C runtime.

add_compile_definitions(_POSIX_THREAD_SAFE_FUNCTIONS _FILE_OFFSET_BITS=64 _USE_MATH_DEFINES
    __USE_MINGW_ANSI_STDIO=0 _WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/posix.h\">")
# GCC takes the stack to be aligned for wide vectors, which on Windows it is not.
add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wa,-muse-unaligned-vector-move>)
# As on Linux, for every thread.
add_link_options(LINKER:--stack,8388608)
set(platform_libraries bcrypt iconv pthread ws2_32)
link_libraries(${platform_libraries})

# posix.h declares what these would.
set(stand_ins "${PROJECT_BINARY_DIR}/posix")
foreach(header dlfcn.h sys/mman.h sys/random.h sys/statvfs.h sys/utsname.h)
    file(CONFIGURE OUTPUT "${stand_ins}/${header}" CONTENT "")
endforeach()
include_directories("${stand_ins}")
