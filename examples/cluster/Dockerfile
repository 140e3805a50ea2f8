# From the repository's root: docker build -f examples/cluster/Dockerfile -t s2s .
# This image has never been built. README.md says what was checked.

# PyTorch's wheels bring the CUDA libraries, so the host needs only NVIDIA's driver and container
# toolkit. Unlike the slim image, this one has the C compiler that Triton calls, and libgomp.
FROM python:3.14-bookworm

WORKDIR /opt/s2s
COPY pyproject.toml setup.py README.md ./
COPY s2s s2s
RUN python -m pip install --no-cache-dir . && useradd --create-home --uid 1000 s2s

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/s2s
# With no entry point and no shell between, a job's command gets SIGTERM itself.
CMD ["s2s", "--help"]
