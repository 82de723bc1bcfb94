"""The training of the sample model: `python -m sample.train`."""
