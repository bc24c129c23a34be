"""What the user asks for: the config, its sources and targets, and the pins of a working folder."""
