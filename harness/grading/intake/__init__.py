"""Works out who handed in what, and reads it as text."""
