pumice_layer(plan USES graph device)
