"""Series of measurements over commits: their levels, their change points and their gate."""
