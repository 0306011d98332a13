"""Finding the photo that a phrase means."""
