"""Running the claims, and reporting on them."""
