"""What any delay model answers."""

from dataclasses import dataclass

from fairhose.queueing.network import Floats


@dataclass(frozen=True, eq=False)
class Prediction:
    """The delay and loss of each of F flows."""

    delay_s: Floats  # [F] mean one-way delay of the packets that arrive
    loss: Floats  # [F] fraction dropped; nan from a model that predicts none
    outside: tuple[str, ...] = ()  # why the input is unlike the training data; empty if it is not
