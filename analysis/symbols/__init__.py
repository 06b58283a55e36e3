"""Benchmarks, binaries, symbols and loops: paired across runs, compared and explained."""
