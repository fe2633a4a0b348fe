# One image for the workers, Flower and the orchestrator. Build it from the repository's root.
FROM python:3.11-slim

# With --build-arg EXTRAS="[torch]", it can train networks.
ARG EXTRAS=""
RUN --mount=target=/source \
    pip install --no-cache-dir -c /source/deploy/constraints.txt "/source$EXTRAS"

# Any user may write the cache, since the orchestrator runs as whoever owns the directory for reports.
RUN useradd --uid 1000 --create-home paraph \
    && install -d -o paraph -m 700 /data \
    && install -d -m 1777 /cache
ENV NUMBA_CACHE_DIR=/cache/numba MPLCONFIGDIR=/cache/matplotlib HF_HOME=/cache/huggingface PYTHONUNBUFFERED=1

USER 1000
WORKDIR /tmp
ENTRYPOINT ["paraph"]
CMD ["--help"]
