"""The faults of the HTP, each shown by a program. `make faults-table` writes docs/faults.md from them."""
