"""What a person can do about each error reason."""

from ae_grpc.v1alpha import ErrorReason

REMEDIES = {
    ErrorReason.ERROR_REASON_BAD_TOKEN: (
        "Set AE_PROXY_TOKEN to the proxy's token, which is in the file `token` in its state folder."
    ),
    ErrorReason.ERROR_REASON_PROJECT_NOT_ALLOWED: (
        "Use an allowed project, or ask the proxy's operator to add --allow-project."
    ),
    ErrorReason.ERROR_REASON_STORAGE_FAILED: (
        "Free some space on the disk that holds the proxy's state folder."
    ),
    ErrorReason.ERROR_REASON_UPSTREAM_QUOTA: "If this lasts, lower the experiment's concurrency.",
    ErrorReason.ERROR_REASON_BAD_CREDENTIALS: (
        "Where the proxy runs, use `gcloud auth application-default login`, or point "
        "GOOGLE_APPLICATION_CREDENTIALS at a credentials file."
    ),
    ErrorReason.ERROR_REASON_MISSING_ROLE: (
        "Grant the proxy's account roles/discoveryengine.editor on the project (user and viewer "
        "are not enough), and check that it has a Gemini Enterprise licence."
    ),
    ErrorReason.ERROR_REASON_MISSING_LICENCE: (
        "Assign a Gemini Enterprise licence seat to the proxy's account."
    ),
    ErrorReason.ERROR_REASON_API_DISABLED: (
        "Run `gcloud services enable discoveryengine.googleapis.com aiplatform.googleapis.com` "
        "for the project."
    ),
    ErrorReason.ERROR_REASON_EXPERIMENT_LIMIT: (
        "Finish or delete an active experiment, or use another location. Lowering the concurrency "
        "does not help."
    ),
    ErrorReason.ERROR_REASON_UNSUPPORTED_LOCATION: "Use the location global, us or eu.",
    ErrorReason.ERROR_REASON_SAFETY_POLICY: (
        "Keep the problem text plain and the insights short, and leave data sets out of both."
    ),
    ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED: (
        "Resume it with `ae experiment resume`, and the proxy delivers what is waiting."
    ),
    ErrorReason.ERROR_REASON_LOCK_EXPIRED: (
        "Keep a worker running: the proxy delivers the result when the candidate is offered again."
    ),
}
