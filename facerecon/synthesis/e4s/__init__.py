"""The method `e4s`."""
