"""Intent, Big-5, stance, tone and length, and the shipped weights."""
