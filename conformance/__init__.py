"""Compares congeal with the installed Paddle, in eager mode. Run it as `python -m conformance`."""
