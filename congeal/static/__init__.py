"""Descriptions of inputs."""
