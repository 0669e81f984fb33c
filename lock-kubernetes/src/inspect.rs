//! What `polylock doctor` looks for.

use std::sync::Arc;

use futures_util::future::try_join_all;
use lock_core::{Finding, Result, Severity};
use reqwest::Method;
use serde_json::json;

use crate::connect::Api;
use crate::error::{VERBS, grant};

pub(crate) fn tls(api: &Api) -> Finding {
    let server = api.server.origin().ascii_serialization();
    if api.server.scheme() == "http"
        || api.target.cluster.fields["insecure-skip-tls-verify"] == true
    {
        return Finding::new(Severity::Warning, "tls", format!("{server} is not verified"))
            .with_remedy(
                "use `https`, and give the kubeconfig the cluster's `certificate-authority`",
            );
    }
    Finding::new(Severity::Good, "tls", format!("{server} is verified"))
}

pub(crate) async fn rights(api: &Arc<Api>) -> Result<Finding> {
    let namespace = &api.target.namespace;
    let lacks = async |verb: &'static str| -> Result<Option<&str>> {
        let wanted = json!({
            "namespace": namespace, "verb": verb, "group": "coordination.k8s.io", "resource": "leases",
        });
        let review = json!({ "spec": { "resourceAttributes": wanted } });
        let path = ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"];
        let answer =
            api.answer(api.send(Method::POST, &path, &[], Some(&review)).await?, &[]).await?;
        Ok((answer.unwrap_or_default()["status"]["allowed"] != true).then_some(verb))
    };
    let missing: Vec<_> = try_join_all(VERBS.map(lacks)).await?.into_iter().flatten().collect();
    Ok(if missing.is_empty() {
        Finding::new(Severity::Good, "rights", format!("it has all it needs in {namespace}"))
    } else {
        let detail = format!("it may not {} Leases in {namespace}", missing.join(", "));
        Finding::new(Severity::Warning, "rights", detail).with_remedy(grant(namespace))
    })
}
