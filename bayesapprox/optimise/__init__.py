"""Finding modes, and checking that they are modes."""
