"""Random programs, run with placement=all and placement=host."""
