# From the repository's root:  docker build -f deploy/Dockerfile -t spillway .
# With --build-arg FILES=prebuilt it pulls no image, and takes dist/image, which image-files.sh has filled.
ARG FILES=built

FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26 AS compile
ARG TARGETOS TARGETARCH
ARG VERSION=""
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /spillway ./cmd/spillway

FROM docker.io/library/debian:12-slim AS built
ARG TARGETARCH
ARG KUBECTL=https://dl.k8s.io/release/v1.34.3/bin/linux/$TARGETARCH/kubectl
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static ca-certificates tzdata
ADD $KUBECTL /kubectl
COPY --from=compile /spillway /src/deploy/image-files.sh /
RUN bash /image-files.sh /spillway /kubectl /image

FROM scratch AS prebuilt
COPY dist/image /image

FROM $FILES AS files

FROM scratch
COPY --from=files /image /
COPY --from=files --chown=65532:65532 /image/home /home
ENV PATH=/usr/local/bin:/bin HOME=/home/nonroot
WORKDIR /home/nonroot
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/spillway"]
