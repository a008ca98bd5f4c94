"""What every other package may use: errors, files, HTTP calls, the user's code, and numbers as text."""
