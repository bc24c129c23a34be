"""Weightsmith. The commands, the config and `snakefile.SNAKEFILE` are the interface, and all else is private."""
