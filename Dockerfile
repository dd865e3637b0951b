FROM python:3.12-slim

# PyPI's PyTorch brings CUDA with it, so this one image serves with or without GPUs.
COPY pyproject.toml README.md LICENSE /src/
COPY fl_core /src/fl_core
COPY hpo /src/hpo
COPY studies /src/studies
RUN pip install --no-cache-dir /src && rm -r /src \
    && useradd --create-home hpo && install -d -o hpo /data

USER hpo
ENV HPO_DATA_DIR=/data
WORKDIR /work
ENTRYPOINT ["hpo"]
