"""Exact B-spline KAN layers."""
