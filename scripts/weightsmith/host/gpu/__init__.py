"""This machine's GPU, and how a container reaches it."""
