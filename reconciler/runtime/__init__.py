"""The machinery that every controller runs on. It knows no resource kind."""
