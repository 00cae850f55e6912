"""The model-predictive controller."""
