"""What a run shows: a live view on a terminal, and elsewhere one line for each step."""
