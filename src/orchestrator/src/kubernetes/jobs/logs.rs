//! A run's log: that of each of its pods, oldest first.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use slimgate_model::Body;
use slimgate_model::job::{RunError, RunInfo};
use tokio::sync::watch;
use tokio::time::timeout;

use super::manifest::object_name;
use super::runs::{Run, tries};
use super::{Jobs, in_time, refusal};
use crate::kubernetes::inventory::Listed;
use crate::kubernetes::{Api, Pod};

/// How long a follower waits for a try that has not begun.
const START_TIMEOUT: Duration = Duration::from_secs(600);

type Pieces = BoxStream<'static, Result<Bytes, RunError>>;

struct Reader {
    api: Api,
    runs: watch::Receiver<Listed<Run>>,
    pods: watch::Receiver<Listed<Pod>>,
    /// The Job's name.
    name: String,
    follows: bool,
}

/// A pod that has a log.
struct Source {
    pod: String,
    container: String,
    has_ended: bool,
}

pub(super) async fn stream(jobs: &Jobs, run: &RunInfo, follows: bool) -> Result<Body, RunError> {
    let reader = Arc::new(Reader {
        api: jobs.api.clone(),
        runs: jobs.runs.subscribe(),
        pods: jobs.pods.clone(),
        name: object_name(&run.name()),
        follows,
    });
    let (sources, _) = reader.look();
    let known = sources.iter().map(|it| it.pod.clone()).collect();
    let awaits_a_try = follows && sources.iter().all(|it| it.has_ended);
    let mut sources = sources.into_iter();
    // Before the answer begins, so that a missing right is a refusal and not a broken body.
    let first = match sources.next() {
        Some(source) => reader.open(&source).await?,
        None => stream::empty().boxed(),
    };
    let next = awaits_a_try.then(|| reader.clone().next_try(known));
    let next = stream::iter(next).filter_map(|it| it);
    let rest = stream::iter(sources).chain(next).then(move |source| {
        let reader = reader.clone();
        async move { reader.open(&source).await }
    });
    let frames = first.chain(rest.try_flatten()).map_ok(Frame::data);
    Ok(Body::new(StreamBody::new(frames)))
}

impl Reader {
    /// The pods that have a log, and whether there may yet be another.
    fn look(&self) -> (Vec<Source>, bool) {
        let run = (self.runs.borrow().as_ref()).and_then(|all| all.get(&self.name).cloned());
        let (Some(run), Some(pods)) = (run, &*self.pods.borrow()) else {
            return (Vec::new(), false);
        };
        let tries = tries(pods).remove(run.uid.as_str()).unwrap_or_default();
        let begun = tries.into_iter().filter(|(_, attempt)| attempt.has_begun);
        let sources = begun.map(|(pod, attempt)| Source {
            pod: pod.name.clone(),
            container: attempt.container.clone(),
            has_ended: pod.has_ended,
        });
        (sources.collect(), run.end.is_none())
    }

    async fn next_try(self: Arc<Self>, known: Vec<String>) -> Option<Source> {
        let (mut runs, mut pods) = (self.runs.clone(), self.pods.clone());
        let wait = async {
            loop {
                let (sources, may_come) = self.look();
                let new = sources.into_iter().find(|it| !known.contains(&it.pod));
                if new.is_some() || !may_come {
                    return new;
                }
                tokio::select! {
                    changed = runs.changed() => changed.ok()?,
                    changed = pods.changed() => changed.ok()?,
                }
            }
        };
        timeout(START_TIMEOUT, wait).await.ok()?
    }

    async fn open(&self, source: &Source) -> Result<Pieces, RunError> {
        let Source { pod, container, .. } = source;
        let (namespace, follows) = (self.api.namespace(), self.follows);
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}&follow={follows}"
        );
        let request = http::Request::get(path).body(Vec::new().into());
        let request = request.map_err(|error| RunError::Refused(error.to_string()))?;
        let response = in_time(self.api.client().send(request)).await?;
        let response = response.map_err(|error| refusal(&error))?;
        match response.status() {
            StatusCode::OK => {
                let pieces = response.into_body().into_data_stream();
                Ok(pieces.map_err(|error| refusal(&error)).boxed())
            }
            // The pod is gone, or its container never ran.
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => Ok(stream::empty().boxed()),
            StatusCode::FORBIDDEN => Err(RunError::Refused(
                "the gateway's Role does not let it get pods/log".into(),
            )),
            status => Err(RunError::Unavailable(format!(
                "the API server answers {status} for the pod's log"
            ))),
        }
    }
}
