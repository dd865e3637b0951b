"""The rules of federated learning, each written once, on a leading trial or lane axis."""
