"""Where CPU time went: by process, thread, core and core type, in one trace or between runs."""
