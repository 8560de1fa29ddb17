"""The work behind ``gnncheck expressivity``."""
