"""Small tools that know nothing of Kubernetes or the database."""
