"""Steredeg's delay model, which learns from the default one on random networks."""
