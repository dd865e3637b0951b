"""The study file, its search space and its scenarios."""
