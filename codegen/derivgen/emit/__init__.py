"""Turns plans into text, through the templates."""
