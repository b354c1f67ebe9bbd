"""PostgreSQL: connections, the schema, writing rows and reading them back."""
