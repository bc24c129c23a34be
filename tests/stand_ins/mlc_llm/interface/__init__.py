"""As much as shows that this MLC takes a key."""
