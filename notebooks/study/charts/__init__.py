"""Every chart that is drawn from saved tables alone, so that `make figures` can draw it without running anything."""
