"""How lanes run fast. Knows no algorithm and no particular model."""
