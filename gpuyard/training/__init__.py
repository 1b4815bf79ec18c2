"""From a model and a pool to a training run that fits."""
