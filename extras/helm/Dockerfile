# From the root of the checkout:  docker build -f extras/helm/Dockerfile -t IMAGE .
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY . /src
RUN python -m venv /opt/csoai && /opt/csoai/bin/pip install --no-cache-dir "/src[llamastack]"

FROM ${BASE}
COPY --from=build /opt/csoai /opt/csoai
ENV PATH=/opt/csoai/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8321
CMD ["llama", "stack", "run", "/etc/csoai/run.yaml", "--port", "8321"]
