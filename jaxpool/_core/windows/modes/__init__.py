"""The padding modes other than "constant", wherever no kernel applies them itself."""
