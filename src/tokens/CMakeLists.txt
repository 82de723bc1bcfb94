pumice_layer(tokens USES weights PACKAGES libpcre2-8 libutf8proc)

file(GLOB vocabularies CONFIGURE_DEPENDS data/*.bin)
set_source_files_properties(read_built_in.c PROPERTIES
    COMPILE_DEFINITIONS "DATA_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}/data/\""
    OBJECT_DEPENDS "${vocabularies}")

file(GLOB template_sources CONFIGURE_DEPENDS template/*.c)
target_sources(pumice_tokens PRIVATE ${template_sources})
