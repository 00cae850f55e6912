"""How each task's outputs are measured."""
