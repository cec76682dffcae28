# The reference controllers. docs/controllers says how to install each of them.
FROM python:3.13-slim AS base
# The standard library comes without bytecode, and a read-only container cannot keep any.
RUN python -m compileall -q /usr/local/lib
# The kubelet passes on only the user, whose group is 0 unless /etc/passwd names another.
RUN echo nonroot:x:65532:65532::/nonexistent:/sbin/nologin >>/etc/passwd \
 && echo nonroot:x:65532: >>/etc/group

FROM base AS build
WORKDIR /src
# The dependencies come first, so that a change of the source does not install them again.
COPY pyproject.toml .
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >/tmp/requirements.txt \
 && python -m venv --without-pip /opt/venv \
 && pip --python /opt/venv/bin/python install --no-cache-dir --requirement /tmp/requirements.txt
COPY . .
RUN pip --python /opt/venv/bin/python install --no-cache-dir --no-deps .

FROM base
COPY --from=build /opt/venv /opt/venv
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/opt/venv/bin/python", "-m", "controllers.main"]
