"""Container images: ours, built from the locks in envs/, and the vendors'."""
