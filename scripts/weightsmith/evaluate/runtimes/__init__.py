"""Steps that run an artifact in its real runtime and write down what it does. They judge nothing."""
