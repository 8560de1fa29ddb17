"""Ways to watch or alter what torch does inside a call. They know nothing of models or laws."""
