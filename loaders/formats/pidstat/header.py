"""The header line of pidstat's text tables."""

# The id columns, then the first value column of any table.
HEADER_PATTERN = r" (?:PID|TGID +TID) +(?:%usr|%user|usr-ms|minflt|StkSize|kB_rd/s|cswch/s|threads|prio)"
