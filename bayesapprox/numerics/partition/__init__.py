"""Z_E: integrals and sums over y of many black-box energies at once."""
