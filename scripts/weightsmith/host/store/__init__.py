"""The cache: files by digest, steps by key, and what goes into a key."""
