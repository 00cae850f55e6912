"""All that depends on the hardware: devices, precision, seeding, several processes, and the fastest kernels."""
