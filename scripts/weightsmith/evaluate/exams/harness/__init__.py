"""Tasks of lm-evaluation-harness, as an exam. It runs once to ask its questions, and again to score the replies."""
