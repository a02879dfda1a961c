"""Video, image and audio readers, and frame sampling."""
