"""Records, column declarations and settings."""
