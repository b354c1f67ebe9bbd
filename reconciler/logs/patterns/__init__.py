"""What libraries print when they fail, as tables. An earlier entry outranks a later one."""
