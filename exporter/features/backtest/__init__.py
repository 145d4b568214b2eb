"""Replays past events through the production pipeline and the shipped rules."""
