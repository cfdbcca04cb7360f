"""An agent runtime that runs the model's code while the reply still streams."""
