# From the root of the checkout:  docker build -f extras/helm/Dockerfile -t IMAGE .
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY . /src
# Every package, the build tool included, has the version that the tests ran with.
ENV PIP_CONSTRAINT=/src/tests/pins/frameworks.txt PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/build && /opt/build/bin/pip install hatchling
RUN /opt/build/bin/pip wheel --no-build-isolation --no-deps --wheel-dir /opt/wheel /src
RUN python -m venv /opt/csoai && /opt/csoai/bin/pip install --only-binary :all: "$(ls /opt/wheel/*.whl)[llamastack]"

FROM ${BASE}
COPY --from=build /opt/csoai /opt/csoai
ENV PATH=/opt/csoai/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8321
CMD ["llama", "stack", "run", "/etc/csoai/run.yaml", "--port", "8321"]
