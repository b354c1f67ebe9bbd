"""What all kinds see alike: pods, their owners, nodes, and who holds which device."""
