# A base for operators' images: see docs/guides/deploying.md.
ARG PYTHON_VERSION=3.13

FROM python:${PYTHON_VERSION}-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md Dockerfile ./
COPY charts charts
COPY hookop hookop
# Only `hookop dev` needs py-rattler and watchfiles.
RUN python -m venv /opt/hookop \
    && /opt/hookop/bin/pip install --no-cache-dir --constraint constraints.txt '.[tracing]' \
    && /opt/hookop/bin/pip uninstall --yes py-rattler watchfiles

FROM python:${PYTHON_VERSION}-slim
COPY --from=build /opt/hookop /opt/hookop
ENV PATH=/opt/hookop/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 9443
ENTRYPOINT ["hookop"]
CMD ["--help"]
