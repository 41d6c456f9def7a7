"""The edges: tables in; netCDF, ArviZ and the report out."""
