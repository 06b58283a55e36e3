"""Parameter sweeps: the varying settings, the ranking of the runs, and their scaling."""
