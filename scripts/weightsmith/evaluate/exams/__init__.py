"""An exam is a set of prompts in token ids, which the source and each artifact answer in their own runtimes."""
