"""The callbacks that every run has, one concern a file. Recipes never name them."""
