pumice_layer(text USES plan models tokens PACKAGES jansson)
