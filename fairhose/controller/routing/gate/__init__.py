"""The routing gate: which changes of route are worth making, and which the delay model forbids."""
