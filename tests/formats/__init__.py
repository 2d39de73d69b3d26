"""Files that released versions wrote, and tests that they still load and mean the same."""
