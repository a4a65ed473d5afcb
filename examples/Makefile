# Builds the example workers. Use `make examples` in the folder above, which first builds the clients.
.PHONY: all go node java
all: go node java

go:
	cd go && go vet && go build

node:
	cd node && npm ci --silent && npx tsc

java:
	cd java && mvn --batch-mode --quiet compile
