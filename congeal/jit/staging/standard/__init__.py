"""Parts of the standard library in plain Python, which is converted like the user's code."""
