pumice_layer(text USES plan models tokens PACKAGES jansson)

file(GLOB grammar_sources CONFIGURE_DEPENDS grammar/*.c)
target_sources(pumice_text PRIVATE ${grammar_sources})
