"""The Operator controller, which installs the package that an Operator names."""
