"""Each is copied into an engine's result as generate.py, so it imports nothing of Weightsmith."""
