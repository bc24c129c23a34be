"""How far an artifact's logits and weights are from the source's."""
