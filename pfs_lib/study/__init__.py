"""What the notebooks share: profiles, cached runs, published numbers and plots."""
