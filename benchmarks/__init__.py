"""Timing scripts, and the plain loops that they and the tests compare against."""
