"""What every artifact is compared with: the source in transformers, on the evaluation text."""
