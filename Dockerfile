# Any image that runs as root and has `python3`, 3.11 or later, with its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
# pip stays in an environment of its own, which the image leaves behind.
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/reconciler
WORKDIR /source
COPY requirements/runtime.txt ./
RUN /opt/tools/bin/pip --python /opt/reconciler/bin/python install \
        --no-compile --no-deps --requirement runtime.txt
COPY pyproject.toml README.md ./
COPY reconciler reconciler
RUN /opt/tools/bin/pip --python /opt/reconciler/bin/python install --no-compile --no-deps . \
    && /opt/tools/bin/pip --python /opt/reconciler/bin/python check \
    && /opt/reconciler/bin/python -m compileall -q -j 0 --invalidation-mode unchecked-hash \
        /opt/reconciler/lib

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="reconciler" \
      org.opencontainers.image.description="Tells what state training jobs, Notebooks and Operators are in, and why"
# Slim images ship the standard library without bytecode, and a read-only file system can't
# cache it. Some bring pip, which nothing here needs.
RUN if python3 -m pip --version >/dev/null 2>&1; then \
        python3 -m pip uninstall --quiet --yes --break-system-packages pip; \
    fi \
    && python3 -m compileall -q -j 0 -x '/(tests?|site-packages|lib2to3|idlelib)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/reconciler /opt/reconciler
ENV PATH=/opt/reconciler/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081 8082
ENTRYPOINT ["reconciler"]
CMD ["run"]
