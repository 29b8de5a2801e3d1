"""Carries one conversation from turn to turn: follows its history, and stores and replays what was decided for it."""
