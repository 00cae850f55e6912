"""The environments. `core` has the rules; `single` and `vector` are Gymnasium's two faces on them."""
