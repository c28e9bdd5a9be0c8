//! The pods, Deployments and StatefulSets of the namespace, kept current by watches.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{Config, Error, Event, watcher};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::api::{Api, code, explain};
use super::{Controller, Kind, Pod};

/// The server ends each watch after this long. One that is silent for 5 s more is opened anew.
const WATCH_SECONDS: u32 = 20;
/// Whole objects are held only a page at a time.
const PAGE_SIZE: u32 = 100;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Between tries at something optional that the Role forbids.
const LONGEST_DENIED_PAUSE: Duration = Duration::from_secs(60);

/// Objects by name. `None` until they have been listed. While the API server is away, the last
/// list stands.
pub type Listed<T> = Option<BTreeMap<String, Arc<T>>>;

/// What a watch covers.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// Only the objects that have this label.
    pub(super) label: Option<&'a str>,
    /// Makes it optional: if the Role forbids it, this is set and the list is empty.
    pub(super) is_denied: Option<&'a AtomicBool>,
}

/// One watch for each kind of object, shared by all who need it.
pub struct Inventory {
    api: Api,
    pods: watch::Sender<Listed<Pod>>,
    deployments: watch::Sender<Listed<Controller>>,
    stateful_sets: watch::Sender<Listed<Controller>>,
}

impl Inventory {
    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            pods: watch::Sender::new(None),
            deployments: watch::Sender::new(None),
            stateful_sets: watch::Sender::new(None),
        }
    }

    /// The way to the API server.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Every pod.
    pub fn pods(&self) -> watch::Receiver<Listed<Pod>> {
        self.pods.subscribe()
    }

    /// The Deployments that are functions.
    pub fn deployments(&self) -> watch::Receiver<Listed<Controller>> {
        self.deployments.subscribe()
    }

    /// Every StatefulSet.
    pub fn stateful_sets(&self) -> watch::Receiver<Listed<Controller>> {
        self.stateful_sets.subscribe()
    }

    pub(super) async fn run(&self) -> Infallible {
        let (api, deployment, set) = (&self.api, Kind::Deployment, Kind::StatefulSet);
        let read_deployment = |it| {
            let controller = Controller::read(Kind::Deployment, it);
            controller.filter(|it| it.annotations.is_some())
        };
        let read_set = |it| Controller::read(Kind::StatefulSet, it);
        let all = Scope::default();
        tokio::join!(
            mirror(api, Pod::resource(), all, Pod::read, &self.pods),
            mirror(
                api,
                deployment.resource(),
                all,
                read_deployment,
                &self.deployments
            ),
            mirror(api, set.resource(), all, read_set, &self.stateful_sets),
        )
        .0
    }
}

/// Keeps in `listed` what `read` makes of each object.
pub(super) async fn mirror<T: PartialEq>(
    api: &Api,
    resource: ApiResource,
    scope: Scope<'_>,
    read: fn(DynamicObject) -> Option<T>,
    listed: &watch::Sender<Listed<T>>,
) -> Infallible {
    let mut config = (Config::default().timeout(WATCH_SECONDS)).page_size(PAGE_SIZE);
    config.label_selector = scope.label.map(String::from);
    let (kind, mut pause) = (resource.plural.as_str(), FIRST_PAUSE);
    let (mut last_error, mut denied_pause) = (None, FIRST_PAUSE);
    loop {
        let mut events = pin!(watcher(api.for_watch(&resource), config.clone()));
        let mut fresh: Listed<T> = None;
        loop {
            // The watcher bounds its watches, but not its lists.
            let event = match fresh.is_some() {
                true => timeout(PAGE_TIMEOUT, events.next()).await.ok().flatten(),
                false => events.next().await,
            };
            match event {
                None => {
                    tracing::warn!(kind, "the API server does not answer a list");
                    break;
                }
                Some(Err(Error::InitialListFailed(error)))
                    if scope.is_denied.is_some() && code(&error) == Some(403) =>
                {
                    // An API server that is starting forbids everything for a moment.
                    let flag = scope.is_denied.filter(|_| denied_pause >= LONGEST_PAUSE);
                    if flag.is_some_and(|it| !it.swap(true, Relaxed)) {
                        tracing::warn!(
                            kind,
                            "the Role does not allow a list, which only jobs need"
                        );
                        listed.send_modify(|all| _ = all.get_or_insert_default());
                    }
                    sleep(denied_pause).await;
                    denied_pause = LONGEST_DENIED_PAUSE.min(denied_pause * 2);
                    continue;
                }
                Some(Err(error)) => {
                    let error = explain(&error);
                    if last_error.as_ref() != Some(&error) {
                        tracing::warn!(kind, error, "cannot watch: what was last listed stands");
                    }
                    last_error = Some(error);
                    sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                    continue;
                }
                Some(Ok(Event::Init)) => {
                    fresh = Some(BTreeMap::new());
                    continue;
                }
                Some(Ok(Event::InitApply(object))) => {
                    let entry = Some(object.name_any()).zip(read(object).map(Arc::new));
                    fresh.get_or_insert_default().extend(entry);
                }
                Some(Ok(Event::InitDone)) => drop(listed.send_replace(fresh.take())),
                Some(Ok(Event::Apply(object))) => set(listed, object.name_any(), read(object)),
                Some(Ok(Event::Delete(object))) => set(listed, object.name_any(), None),
            }
            (pause, denied_pause) = (FIRST_PAUSE, FIRST_PAUSE);
            let was_denied = scope.is_denied.is_some_and(|it| it.swap(false, Relaxed));
            if last_error.take().is_some() || was_denied {
                tracing::info!(kind, "watching again");
            }
        }
    }
}

fn set<T: PartialEq>(listed: &watch::Sender<Listed<T>>, name: String, object: Option<T>) {
    listed.send_if_modified(|all| {
        let all = all.get_or_insert_default();
        let is_news = all.get(&name).map(|it| &**it) != object.as_ref();
        match object {
            Some(object) if is_news => drop(all.insert(name, Arc::new(object))),
            Some(_) => {}
            None => drop(all.remove(&name)),
        }
        is_news
    });
}

/// The items of a JSON list, which may be absent.
pub(super) fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string that is there and not empty.
pub(super) fn text(value: &serde_json::Value) -> Option<String> {
    value.as_str().filter(|it| !it.is_empty()).map(String::from)
}

/// The condition of that type in an object's status.
pub(super) fn condition<'a>(status: &'a serde_json::Value, kind: &str) -> &'a serde_json::Value {
    let mut conditions = items(&status["conditions"]).iter();
    (conditions.find(|it| it["type"] == kind)).unwrap_or(&serde_json::Value::Null)
}

/// When an object was made, in seconds since 1970.
pub(super) fn created(object: &DynamicObject) -> u64 {
    (object.metadata.creation_timestamp.as_ref()).map_or(0, |it| it.0.as_second() as u64)
}

/// Whether an annotation says yes.
pub(super) fn is_true(value: Option<&String>) -> bool {
    value.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
}
