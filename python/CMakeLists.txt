# What the Python package loads. It reads its structs from this header, so the two travel together.

set(native "${PROJECT_BINARY_DIR}/python/native")
set(beside "${PROJECT_SOURCE_DIR}/include/pumice.h")
if(TARGET pumice_cuda_module)
    list(APPEND beside $<TARGET_FILE:pumice_cuda_module>)
endif()
set(sample diffusion.gguf encoder.safetensors vae.safetensors tokenizer.json OFL.txt)
list(TRANSFORM sample PREPEND "${PROJECT_SOURCE_DIR}/sample/")

set(copy "${CMAKE_COMMAND}" -E copy_if_different)
add_custom_target(pumice_python ALL
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${native}/sample"
    COMMAND ${copy} $<TARGET_FILE:pumice_shared> "${native}/libpumice.so"
    COMMAND ${copy} ${beside} "${native}"
    COMMAND ${copy} ${sample} "${native}/sample"
    VERBATIM)
install(DIRECTORY "${native}" DESTINATION pumice COMPONENT python EXCLUDE_FROM_ALL)
