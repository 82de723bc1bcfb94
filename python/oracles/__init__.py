"""What pumice must compute: seeded models from diffusers and transformers, in published files."""
