"""What runs inside each Python process of a supervised run, around the user's code."""
