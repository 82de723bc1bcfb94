pumice_layer(base PACKAGES jansson libutf8proc)
