"""The graph that every stage after the front end works on."""
