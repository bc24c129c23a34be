"""Serves a result in the container of its runtime, and talks to it."""
