"""The command line: arguments, process set-up and one module for each command."""
