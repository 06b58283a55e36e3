"""Parsing code that several formats share: sources, numbers, units and JSON documents."""
