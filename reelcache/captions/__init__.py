"""Text that people supply: tables, ids, captions and splits."""
