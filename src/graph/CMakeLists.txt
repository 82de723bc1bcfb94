pumice_layer(graph USES weights)
