# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY signoff signoff
# For a cloud: --build-arg PACKAGE=".[otel,bedrock]"
ARG PACKAGE=".[otel]"
RUN python -m venv /opt/signoff \
    && /opt/signoff/bin/pip install --no-cache-dir -c constraints.txt "$PACKAGE"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --shell /usr/sbin/nologin signoff
COPY --from=build /opt/signoff /opt/signoff
ENV PATH=/opt/signoff/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/signoff
EXPOSE 8470
ENTRYPOINT ["signoff"]
CMD ["--help"]
