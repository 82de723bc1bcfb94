pumice_layer(weights USES base PACKAGES libpcre2-8)

file(GLOB name_tables CONFIGURE_DEPENDS names/*.c)
target_sources(pumice_weights PRIVATE ${name_tables})
