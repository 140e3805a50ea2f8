"""The inference server. `server.py` starts its processes: front ends, and models' instances."""
