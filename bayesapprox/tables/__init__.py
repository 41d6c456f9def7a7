"""From a table to a posterior, and from a fit back to the table's units."""
