"""All that writes to PostgreSQL: the schema, the connection, and the statements.

This is the end of the flow. `recording/` hands over the rows that the engine has judged, and each
statement checks for itself that its writer still holds the scope. `reading/` and users then read
the views, which are the public interface. Nothing here knows a rule.
"""
