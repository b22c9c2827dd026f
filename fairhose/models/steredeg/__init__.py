"""Steredeg's delay model, which trains on the same data as the default one."""
