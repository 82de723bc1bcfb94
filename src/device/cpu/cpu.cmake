set(cpu_folder "${CMAKE_CURRENT_LIST_DIR}")
file(GLOB cpu_sources CONFIGURE_DEPENDS "${cpu_folder}/*.c")
target_sources(pumice_device PRIVATE ${cpu_sources})

# cpu_tier(NAME compiler flags...) compiles every kernel over kernels/vector_NAME.h.
function(cpu_tier name)
    file(GLOB sources CONFIGURE_DEPENDS "${cpu_folder}/kernels/*.c")
    add_library(pumice_cpu_${name} OBJECT ${sources})
    target_link_libraries(pumice_cpu_${name} PRIVATE pumice_weights)
    target_compile_definitions(pumice_cpu_${name}
        PRIVATE TIER=${name} VECTOR_LAYER="vector_${name}.h")
    target_compile_options(pumice_cpu_${name} PRIVATE ${ARGN})
    if(PUMICE_SANITIZE)
        # Unrolled and instrumented, the kernels would take minutes to compile.
        target_compile_options(pumice_cpu_${name} PRIVATE -O1 -g1)
    endif()
    target_sources(pumice_device PRIVATE $<TARGET_OBJECTS:pumice_cpu_${name}>)
endfunction()

cpu_tier(c)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" PUMICE_X86_64)
if(PUMICE_X86_64)
    cpu_tier(avx2 -mavx2 -mfma -mf16c)
    cpu_tier(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
