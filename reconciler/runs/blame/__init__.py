"""Who is to blame for each failed attempt."""
