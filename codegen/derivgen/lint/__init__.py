"""What happens to findings once they are made: selection, waivers and fixes."""
