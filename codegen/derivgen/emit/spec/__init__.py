"""Writes derived formulas back as the text of a spec."""
