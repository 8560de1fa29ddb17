"""Laws about points in space, molecules and crystals."""
