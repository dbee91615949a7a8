"""Datasets: the papers' four, the embedded samples, and the user's own."""
