# From the repository's root:  docker build -f deploy/Dockerfile -t spillway .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
ARG VERSION=""
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /spillway ./cmd/spillway

# This image has certificates and no shell, so --stop-command, --start-command and exec: need another base.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /spillway /usr/local/bin/spillway
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/spillway"]
