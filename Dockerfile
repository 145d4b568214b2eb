FROM python:3.15-slim AS build
COPY . /src
RUN python -m venv /opt/payrate && /opt/payrate/bin/pip install --no-cache-dir \
    --constraint /src/constraints.txt --build-constraint /src/constraints.txt "/src[kafka,rabbitmq]"

FROM python:3.15-slim
COPY --from=build /opt/payrate /opt/payrate
# A new volume takes the owner and mode of its mount point. Redis, another user, makes its socket in the last one.
RUN install -d -o 65534 -g 65534 /payrate/secrets /payrate/generated && install -d -m 1777 /payrate/redis
ENV PATH=/opt/payrate/bin:$PATH PYTHONUNBUFFERED=1 PAYRATE_WEB_LISTEN_ADDRESS=0.0.0.0:9810
# `nobody`, as in Alertmanager's image, so that it can read the alertmanager.yml that only its owner may.
USER 65534:65534
EXPOSE 9810
ENTRYPOINT ["payrate"]
CMD ["serve"]
