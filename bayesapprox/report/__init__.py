"""The HTML report, and the tables of text that it shares with the terminal."""
