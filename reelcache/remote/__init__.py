"""Requests to web servers, buckets and the Hugging Face Hub, through fsspec. Nothing here knows of stores."""
