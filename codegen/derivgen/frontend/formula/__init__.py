"""The formula language as syntax: text in, a tree out. Names mean nothing yet."""
