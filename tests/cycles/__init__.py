"""The estimated cycles of small programs, held against a committed table. `make cycles-table` updates it."""
