# From the top of the repository: docker build --file infra/Dockerfile --tag berth:0.1.0 .
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/berth \
    && /opt/berth/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN groupadd --gid 10001 berth \
    && useradd --uid 10001 --gid berth --home-dir /var/lib/berth --no-create-home berth \
    && install --directory --owner berth --group berth /var/lib/berth
COPY --from=build /opt/berth /opt/berth
# Kernels are compiled for the processor that runs them, so their cache lies with the state.
ENV PATH=/opt/berth/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/berth/numba \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/berth
VOLUME /var/lib/berth
ENTRYPOINT ["berth"]
CMD ["--help"]
