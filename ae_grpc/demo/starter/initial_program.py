"""The seed. Only what lies between the two markers is changed."""


# EVOLVE-BLOCK-START
def sine(x: float) -> float:
    return 1.0 * x - 0.1 * x * x * x


# EVOLVE-BLOCK-END
