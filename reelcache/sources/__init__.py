"""Media and captions where they ship: in archives, in Parquet files and at URLs. Nothing here decodes them."""
