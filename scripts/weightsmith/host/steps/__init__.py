"""Runs one job: from the store if it is there, and else in a container."""
