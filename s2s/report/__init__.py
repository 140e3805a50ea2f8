"""Results for people and for CI systems to read. Users' text stays text in all of them."""
