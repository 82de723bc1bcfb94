"""Draws the prompts of a CSV file on a Ray cluster: `python -m pumice.batch prompts.csv`."""
