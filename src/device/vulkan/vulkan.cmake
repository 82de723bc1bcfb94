# The Vulkan back end: compiles the shaders that this glslc and these headers can, into the library.

find_program(GLSLC glslc HINTS "${PUMICE_VULKAN_TOOLS}/bin" REQUIRED)
find_path(VULKAN_HEADERS vulkan/vulkan_core.h HINTS "${PUMICE_VULKAN_TOOLS}/include" REQUIRED)

set(shader_folder "${CMAKE_CURRENT_LIST_DIR}/shaders")
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

# The prefix holds other libraries' headers too, which must not hide the system's.
foreach(folder vulkan vk_video)
    if(EXISTS "${VULKAN_HEADERS}/${folder}")
        file(COPY "${VULKAN_HEADERS}/${folder}" DESTINATION "${generated}/headers"
             FILES_MATCHING PATTERN "*.h")
    endif()
endforeach()
file(STRINGS "${VULKAN_HEADERS}/vulkan/vulkan_core.h" known_extensions REGEX "^#define VK_[A-Za-z0-9_]+ 1$")

set(declarations "")
set(definitions "")

# Sets HAS_<feature>_SHADERS to whether both the compiler and the headers know an extension.
macro(probe_feature feature glsl_extension vulkan_extension what)
    file(WRITE "${generated}/probe.comp"
         "#version 450\n#extension ${glsl_extension} : require\nvoid main() {}\n")
    execute_process(COMMAND "${GLSLC}" --target-env=vulkan1.3 probe.comp -o probe.spv
                    WORKING_DIRECTORY "${generated}" RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
    if(refused OR NOT "#define ${vulkan_extension} 1" IN_LIST known_extensions)
        set(HAS_${feature}_SHADERS 0)
        message(NOTICE "pumice: leaving out ${what}: ${GLSLC} or the Vulkan headers are too old "
                       "(see docs/building.md)")
    else()
        set(HAS_${feature}_SHADERS 1)
    endif()
    string(APPEND declarations "#define HAS_${feature}_SHADERS ${HAS_${feature}_SHADERS}\n")
endmacro()

set(HAS_PLAIN_SHADERS 1)
probe_feature(DOT GL_EXT_integer_dot_product VK_KHR_shader_integer_dot_product "the Vulkan tier dot")
probe_feature(MATRIX GL_KHR_cooperative_matrix VK_KHR_cooperative_matrix "the Vulkan tier matrix")
probe_feature(BF16 GL_EXT_bfloat16 VK_KHR_shader_bfloat16 "Vulkan's bf16 matrices")
probe_feature(MATRIX2 GL_NV_cooperative_matrix2 VK_NV_cooperative_matrix2 "the Vulkan tier matrix2")

file(GLOB shader_includes CONFIGURE_DEPENDS "${shader_folder}/*.glsl")

# Defines `const shader <name>_shader`, which is empty if the feature is left out.
macro(add_shader name source feature)
    string(APPEND declarations "extern const shader ${name}_shader;\n")
    if(HAS_${feature}_SHADERS)
        if(${feature} STREQUAL PLAIN)
            set(flags --target-env=vulkan1.2 -O)
        else()
            # Some releases of the optimiser break cooperative matrices, and drivers optimise anyway.
            set(flags --target-env=vulkan1.3)
        endif()
        if(PUMICE_SHADERS_FROM)
            set(compiled "${PUMICE_SHADERS_FROM}/src/device/generated/${name}.inc")
            add_custom_command(OUTPUT "${generated}/${name}.inc" DEPENDS "${compiled}"
                COMMAND "${CMAKE_COMMAND}" -E copy "${compiled}" "${generated}" VERBATIM)
        else()
            add_custom_command(OUTPUT "${generated}/${name}.inc"
                COMMAND "${GLSLC}" ${flags} ${ARGN} -Werror -mfmt=c "${shader_folder}/${source}.comp"
                        -o "${generated}/${name}.inc"
                DEPENDS "${shader_folder}/${source}.comp" ${shader_includes}
                COMMENT "Compiling the shader ${name}" VERBATIM)
        endif()
        target_sources(pumice_device PRIVATE "${generated}/${name}.inc")
        string(APPEND definitions "static const uint32_t ${name}[] =\n#include \"${name}.inc\"\n;\n"
               "const shader ${name}_shader = {\"${name}\", ${name}, sizeof ${name}};\n")
    else()
        string(APPEND definitions "const shader ${name}_shader = {\"${name}\", NULL, 0};\n")
    endif()
endmacro()

foreach(name product_plain attention_plain matvec decode quantise filter merge rows group_norm peak softmax transpose)
    add_shader(${name} ${name} PLAIN)
endforeach()
add_shader(product_half product_plain PLAIN -DOPERAND_F16)
add_shader(product_dot product_plain DOT -DOPERAND_I8)
add_shader(product_matrix product_matrix MATRIX)
add_shader(product_matrix_i8 product_matrix MATRIX -DOPERAND_I8)
add_shader(attention_matrix attention_matrix MATRIX)
add_shader(product_matrix_bf16 product_matrix BF16 -DOPERAND_BF16)
add_shader(product_matrix_i8_bf16 product_matrix BF16 -DOPERAND_I8 -DTERMS_BF16)
add_shader(attention_matrix2 attention_matrix MATRIX2 -DMATRIX2)
math(EXPR HAS_MATRIX2_BF16_SHADERS "${HAS_MATRIX2_SHADERS} & ${HAS_BF16_SHADERS}")
add_shader(attention_matrix2_bf16 attention_matrix MATRIX2_BF16 -DMATRIX2 -DVALUES_BF16)
include("${shader_folder}/experts.cmake")
include("${shader_folder}/sequences.cmake")

file(CONFIGURE OUTPUT "${generated}/shader_list.h"
     CONTENT "#pragma once\n#include \"device/vulkan/launch.h\"\n${declarations}")
file(CONFIGURE OUTPUT "${generated}/shader_list.c" CONTENT "#include \"shader_list.h\"\n${definitions}")

file(GLOB vulkan_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.c")
target_sources(pumice_device PRIVATE ${vulkan_sources} "${generated}/shader_list.c")
target_include_directories(pumice_device SYSTEM PRIVATE "${generated}/headers" "${generated}")
target_compile_definitions(pumice_device PRIVATE PUMICE_VULKAN)
