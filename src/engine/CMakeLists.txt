pumice_layer(engine USES image text)
