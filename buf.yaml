version: v2
modules:
  - path: protos
    lint:
      use: [STANDARD, COMMENTS]
      except:
        # RPCs return resources and operations, as in all of Google's APIs.
        - RPC_REQUEST_RESPONSE_UNIQUE
        - RPC_RESPONSE_STANDARD_NAME
      ignore_only:
        # These enums' names are Google's.
        ENUM_VALUE_PREFIX:
          - protos/ae_grpc/v1alpha/experiment.proto
          - protos/ae_grpc/v1alpha/program.proto
          - protos/ae_grpc/v1alpha/session_service.proto
    breaking:
      use: [FILE]
  # The files that ours import, which `make imports` puts there.
  - path: build/protos
    excludes: [build/protos/ae_grpc]
