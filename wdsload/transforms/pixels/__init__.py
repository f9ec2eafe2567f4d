"""The ops that change the values of pixels, and the steps that they are made of."""
