"""Perfetto's files: a raw trace, and the TraceMetrics message of its trace processor as text or JSON."""
