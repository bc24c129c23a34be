"""All that touches Snakemake: starting it, a run's beginning and end, and its internals."""
