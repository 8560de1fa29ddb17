"""What a task is tried on, and what its solution gives there."""
