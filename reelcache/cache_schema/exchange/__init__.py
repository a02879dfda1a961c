"""Other tools' feature files."""
