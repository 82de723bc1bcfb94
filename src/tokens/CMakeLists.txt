pumice_layer(tokens USES weights PACKAGES libpcre2-8 libutf8proc)

set(merges "${CMAKE_CURRENT_SOURCE_DIR}/data/qwen3_merges.bin")
set_source_files_properties(read_built_in.c PROPERTIES
    COMPILE_DEFINITIONS "QWEN3_MERGES_FILE=\"${merges}\"" OBJECT_DEPENDS "${merges}")

file(GLOB template_sources CONFIGURE_DEPENDS template/*.c)
target_sources(pumice_tokens PRIVATE ${template_sources})
