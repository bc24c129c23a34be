"""All of a model's GGUF files as one repository, with one card that compares them."""
