"""Media reading, extractors and the pipeline that fills a store."""
