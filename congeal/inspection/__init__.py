"""Reports and pictures of programs."""
