"""The canonical checkpoint, written out as a Hugging Face folder."""
