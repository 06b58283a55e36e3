"""Recognize a history of results, and order its commits."""
