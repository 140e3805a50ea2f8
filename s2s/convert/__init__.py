"""Models from other toolkits, and for them: one file for each family or format."""
