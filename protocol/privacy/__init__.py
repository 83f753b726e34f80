"""The cryptography: masks, noise and private set intersection."""
