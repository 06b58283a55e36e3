"""One module for each command. Its entry point takes the parsed arguments and returns the exit status."""
