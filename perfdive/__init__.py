"""A terminal explorer for performance results. Each subpackage is a link to a top-level directory."""
