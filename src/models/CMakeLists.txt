pumice_layer(models USES graph tokens)
