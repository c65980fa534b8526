FROM python:3.11-slim AS build
WORKDIR /src
RUN python -m venv /opt/venv
COPY requirements.lock ./
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps --requirement requirements.lock
COPY pyproject.toml README.md ./
COPY pcastream pcastream
COPY service service
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home pcastream && install -d -o pcastream /data /workspace /output
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PCASTREAM_HOME=/workspace PCASTREAM_DATA=/data PCASTREAM_OUTPUT=/output
USER 10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
CMD ["pcastream", "serve", "--host", "0.0.0.0", "--port", "8000"]
