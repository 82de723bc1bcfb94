pumice_layer(weights USES base)
