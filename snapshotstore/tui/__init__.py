"""The terminal debugger. It presents the same rows as the commands, and has no logic of its own."""
