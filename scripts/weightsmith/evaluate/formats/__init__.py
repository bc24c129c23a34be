"""One judge for each format, with the checks that only it needs."""
