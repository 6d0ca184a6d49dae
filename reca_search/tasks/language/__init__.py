"""Language modelling: predicting the next byte of a text file."""
