"""What the notebooks share: profiles, runs and their records, the papers' numbers, claims and charts."""
