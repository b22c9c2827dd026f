"""`fairhose bench routing`: trials, predicted against measured delay, and scale."""
