"""A scikit-learn classifier that explains itself."""
