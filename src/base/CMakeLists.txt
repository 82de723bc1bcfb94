pumice_layer(base PACKAGES jansson)
