"""The simulated GPU: real numbers from the CPU, under the device rules of CUDA."""
