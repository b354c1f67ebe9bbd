"""The data that all packages share: Kubernetes structs, rows and kinds."""
