"""The page of `facerecon demo`. See docs/demo.md."""
