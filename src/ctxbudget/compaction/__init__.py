"""Decides what a request gives up to fit: clamps, pruned results and checkpoints. Nothing here does any I/O."""
