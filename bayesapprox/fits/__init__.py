"""What a method returns, and what is computed from it."""
