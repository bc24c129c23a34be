"""Rebuilds a record's artifact, and says whether it is the same."""
