"""Parsers of the sampled-profile formats, and their shared name normalisation and symbol tables."""
