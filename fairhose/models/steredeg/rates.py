"""Learning rates over a run: the paper's cycles for Adam, and one rise and fall for SOAP."""

# The paper's two schedulers, in its ticks of 128 samples: length, base rate and highest rate.
_PHASES = ((500_000 / 128, 1e-8, 1e-3), (250_000 / 128, 1e-10, 1e-4))
_TICKS_UP, _TICKS_DOWN, _DECAY = 10, 800, 0.999
# SOAP's highest rate at this width. A wider layer sums more changes, and gets a lower rate.
_SOAP_RATE, _SOAP_WIDTH = 6e-3, 32
_WARM_UP = 0.02


def cyclic_rate(progress: float) -> float:
    """The paper's learning rate, with its 750,000 samples stretched over progress 0 to 1."""
    tick = progress * (_PHASES[0][0] + _PHASES[1][0])
    second = tick >= _PHASES[0][0]
    _, base, highest = _PHASES[second]
    tick -= second * _PHASES[0][0]
    place = tick % (_TICKS_UP + _TICKS_DOWN)
    height = min(place / _TICKS_UP, 1 - (place - _TICKS_UP) / _TICKS_DOWN)
    return base + (highest - base) * height * _DECAY**tick


def falling_rate(progress: float, width: int) -> float:
    """A short rise, and then a straight fall to nothing at progress 1."""
    highest = _SOAP_RATE * min(_SOAP_WIDTH / width, 1)
    return highest * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
