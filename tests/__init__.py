"""A package, or the one named `tests` that convkan installs would hide it."""
