"""The references, one a file. `comparison/ladder.py` chooses among them."""
