"""The image and the chart on a real one-node cluster. See CONTRIBUTING.md."""
