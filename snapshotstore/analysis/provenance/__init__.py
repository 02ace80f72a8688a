"""Where the values that an agent used came from."""
