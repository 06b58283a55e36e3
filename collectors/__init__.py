"""Measure commands for `perfdive run`, and write the results as files that the loaders read."""
