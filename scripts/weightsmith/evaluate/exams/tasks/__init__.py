"""The user's own prompts, as an exam."""
