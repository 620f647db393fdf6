"""TensorFlow's simulated GPU.

TensorFlow itself is given no GPU and soft placement, so it runs everything on the CPU. What it
reports about devices is replaced by a prediction from the requests and the kernel registry.
"""
