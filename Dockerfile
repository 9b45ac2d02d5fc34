# docs/deploying.md says how to run it. The base can be any image of Debian 12 or later. Its release decides the major
# version of the private PostgreSQL, so a volume that holds one needs the same release, or a move.
ARG BASE=docker.io/library/debian:13-slim

FROM ${BASE} AS system
ARG DEBIAN_FRONTEND=noninteractive
# PostgreSQL's JIT compiler is the largest part of it, and alloclog turns it off.
RUN printf 'path-exclude=%s\n' '/usr/lib/*/libLLVM*' '/usr/lib/*/libz3*' '/usr/lib/postgresql/*/lib/bitcode/*' \
        '/usr/lib/postgresql/*/lib/llvmjit*' '/usr/share/i18n/*' > /etc/dpkg/dpkg.cfg.d/alloclog \
    && mkdir -p /etc/postgresql-common \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates postgresql python3 tini tzdata \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /etc/ssl/private/ssl-cert-snakeoil.key

FROM system AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils python3-pip python3-venv
COPY . /source
RUN python3 -m venv --without-pip /opt/alloclog \
    && python3 -m pip --python /opt/alloclog/bin/python install --no-cache-dir /source \
    && find /opt/alloclog -name '*.so' -exec strip --strip-debug {} +

FROM system
COPY --from=build /opt/alloclog /opt/alloclog
RUN useradd --uid 10001 --user-group --home-dir /var/lib/alloclog --shell /usr/sbin/nologin alloclog \
    && install --directory --owner alloclog --group alloclog --mode 700 /var/lib/alloclog \
    && mkdir /etc/alloclog \
    && echo 'listen = "0.0.0.0:9464"' > /etc/alloclog/alloclog.toml
ENV PATH=/opt/alloclog/bin:$PATH \
    ALLOCLOG_CONFIG=/etc/alloclog/alloclog.toml \
    ALLOCLOG_DATA_DIR=/var/lib/alloclog
USER 10001:10001
VOLUME /var/lib/alloclog
EXPOSE 9464
HEALTHCHECK --start-period=60s CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
# The private PostgreSQL detaches from alloclog, so something must reap it.
ENTRYPOINT ["tini", "-s", "--", "alloclog"]
CMD ["run"]
