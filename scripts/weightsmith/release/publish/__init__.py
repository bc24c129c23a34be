"""Signs results, and sends them to the Hugging Face Hub or a registry."""
