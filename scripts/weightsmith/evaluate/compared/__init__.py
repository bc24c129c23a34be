"""The steps that read a file for `weightsmith compare`, with its own tokenizer, chat template and stop ids."""
