# Builds the example workers from protos/. Use `make examples` in the folder above, which first
# provides buf and the protos that ours import.
BUF ?= buf
SERVICE_CONFIG := ../../ae_grpc/service_config.json

.PHONY: all go node java
all: go node java

go:
	cd go && $(BUF) generate && cp $(SERVICE_CONFIG) gen/ && go vet && go build

node:
	cd node && npm ci --silent && $(BUF) generate && cp $(SERVICE_CONFIG) gen/ && npx tsc

java:
	cd java && mvn --batch-mode --quiet compile
