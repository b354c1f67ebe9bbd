"""What follows from a changed row: metrics, Events and an application's own table."""
