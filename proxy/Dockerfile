# Build from the repository's root: docker build -f proxy/Dockerfile -t ae-proxy .
# The image has `ae` too, so a workers' image only adds its task: see docs/kubernetes.md.
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY protos protos
COPY ae_grpc ae_grpc
COPY proxy proxy
RUN python -m venv /opt/ae && /opt/ae/bin/pip install --no-cache-dir ".[oidc,otel]"

FROM python:3.13-slim
COPY --from=build /opt/ae /opt/ae
RUN useradd --uid 10001 --no-create-home ae && install -d -o ae -m 700 /var/lib/ae
USER 10001
ENV PATH=/opt/ae/bin:/usr/local/bin:/usr/bin:/bin
VOLUME /var/lib/ae
# These addresses are not loopback, so the proxy starts only with AE_PROXY_TLS_CERT and
# AE_PROXY_TLS_KEY, or with AE_PROXY_PLAINTEXT=1.
ENV AE_PROXY_STATE=/var/lib/ae AE_PROXY_LISTEN=0.0.0.0:50051 AE_PROXY_HTTP=0.0.0.0:8080
EXPOSE 50051 8080
ENTRYPOINT ["/opt/ae/bin/ae-proxy"]
