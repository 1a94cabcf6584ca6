"""Finding the few layers that must stay in float32 for a model to keep its accuracy in 16 bits or in integers."""
