"""Canvas's gradebook export and Moodle's grading worksheet, read and given back with marks."""
