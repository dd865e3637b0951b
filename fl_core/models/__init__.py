"""The papers' models, as ordinary modules that return logits."""
