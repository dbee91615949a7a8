"""The architectures of both papers, and ours."""
