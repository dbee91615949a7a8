"""From images to key pixels, and from key pixels to features."""
