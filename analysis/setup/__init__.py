"""The runs' settings: which differ, and which differences could confound a comparison."""
