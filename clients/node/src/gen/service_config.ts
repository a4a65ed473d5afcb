export default {
  "methodConfig": [
    {
      "name": [
        {"service": "ae_grpc.v1alpha.AccessService"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService"},
        {"service": "ae_grpc.v1alpha.EngineService"},
        {"service": "ae_grpc.v1alpha.ProxyService"},
        {"service": "ae_grpc.v1alpha.SessionService"},
        {"service": "google.longrunning.Operations"}
      ],
      "timeout": "120s",
      "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.5s",
        "maxBackoff": "4s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
      }
    },
    {
      "name": [
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "ListAlphaEvolvePrograms"},
        {"service": "ae_grpc.v1alpha.AnalysisService"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "ChooseOrigin"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "CompareExperiments"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "GetExperimentSummary"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "ListAncestors"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "ListBestPrograms"},
        {"service": "google.longrunning.Operations", "method": "WaitOperation"}
      ],
      "timeout": "600s",
      "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.5s",
        "maxBackoff": "4s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
      }
    },
    {
      "name": [
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "LeasePrograms"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "RecordEvaluations"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "RenewLease"}
      ],
      "timeout": "600s",
      "waitForReady": true,
      "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.2s",
        "maxBackoff": "2s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
      }
    },
    {
      "name": [{"service": "ae_grpc.v1alpha.ProxyService", "method": "ReleaseLease"}],
      "timeout": "10s",
      "waitForReady": true,
      "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.2s",
        "maxBackoff": "2s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
      }
    },
    {
      "name": [
        {"service": "ae_grpc.v1alpha.AccessService", "method": "CreateToken"},
        {"service": "ae_grpc.v1alpha.AccessService", "method": "RevokeToken"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "CreateAlphaEvolveExperiment"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "CreateAlphaEvolveProgram"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "DeleteAlphaEvolveExperimentAndPrograms"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "ResumeExperiment"},
        {"service": "ae_grpc.v1alpha.AlphaEvolveService", "method": "StartExperiment"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "BeginLaunch"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "LaunchExperiment"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "StopProxy"},
        {"service": "ae_grpc.v1alpha.SessionService", "method": "CreateSession"},
        {"service": "ae_grpc.v1alpha.SessionService", "method": "DeleteSession"}
      ],
      "timeout": "600s"
    },
    {
      "name": [
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "DownloadBackup"},
        {"service": "ae_grpc.v1alpha.ProxyService", "method": "WatchExperiment"}
      ],
      "retryPolicy": {
        "maxAttempts": 5,
        "initialBackoff": "0.5s",
        "maxBackoff": "4s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
      }
    }
  ]
}
