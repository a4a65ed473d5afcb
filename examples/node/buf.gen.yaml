version: v2
clean: true
inputs:
  - directory: ../../protos
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: gen
    strategy: all
    opt:
      - outputServices=grpc-js,useExactTypes=false,stringEnums=true,importSuffix=.js
    include_imports: true
    include_wkt: true
