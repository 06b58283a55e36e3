"""The timeline: a track for each row and run on a shared time axis, with zoom and pan."""
