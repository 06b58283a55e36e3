"""Scheduler accounting, shared by the readers of ftrace text and of raw Perfetto traces."""
