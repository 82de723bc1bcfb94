pumice_layer(tokens USES weights PACKAGES libpcre2-8 libutf8proc)
