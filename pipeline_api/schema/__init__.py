"""Schemas: the model, and its spellings in Python, text, Arrow and Spark."""
