"""Rewrites that make a Program cheaper and leave its meaning alone."""
