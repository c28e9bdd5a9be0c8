//! The documents of functions and of outside APIs: fetched when first needed, and compiled once.

mod load;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use slimgate_model::{Cause, Function, FunctionName, Refusal};
use tokio::time::{Duration, Instant};

pub(crate) use self::load::Loader;
use crate::OutsideApi;
use crate::servers::Servers;
use crate::toolbox::Toolbox;

/// A document can change under one revision, as at a fixed address. So one that is in use is
/// looked at again this often, though never at the price of a wake.
const RECHECK: Duration = Duration::from_secs(300);
/// The first rest after a failure.
const REST: Duration = Duration::from_secs(1);
/// The longest. A retry wakes a function that can sleep, so that one is left alone for longer.
const LONGEST_REST: Duration = Duration::from_secs(60);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Whose document it is.
#[derive(Clone)]
pub(crate) enum Owner {
    Function(Arc<Function>),
    Outside(Arc<OutsideApi>),
}

/// What the tools are wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A call, which has woken the function anyway.
    Recheck,
    /// Their own list, or a call.
    List,
    /// A list of many, which does not wait for one that has failed before.
    Combined,
}

type Loaded = Result<Arc<Toolbox>, Refusal>;
type Loading = Shared<BoxFuture<'static, Loaded>>;

pub(crate) struct Documents {
    pub(crate) loader: Loader,
    servers: Servers,
    slots: Mutex<HashMap<FunctionName, Slot>>,
}

struct Slot {
    owner: Owner,
    revision: String,
    /// Whether an earlier revision's replica may have answered. Such a slot ends with the rollout.
    is_mixed: bool,
    loaded: Option<Loaded>,
    loading: Option<Loading>,
    /// When the last try ended, and how long until the next is due.
    tried: Instant,
    rest: Duration,
}

impl Documents {
    pub(crate) fn new(loader: Loader, servers: Servers) -> Self {
        let slots = Mutex::default();
        Self {
            loader,
            servers,
            slots,
        }
    }

    pub(crate) async fn get(&'static self, owner: &Owner, purpose: Purpose) -> Loaded {
        match self.known(owner, purpose) {
            Ok(loaded) => loaded,
            Err(loading) => loading.await,
        }
    }

    /// Looks at the document again if that is due. It does not wait for the answer.
    pub(crate) fn recheck(&'static self, owner: &Owner) {
        drop(self.known(owner, Purpose::Recheck));
    }

    fn known(&'static self, owner: &Owner, purpose: Purpose) -> Result<Loaded, Loading> {
        let is_mixed = match owner {
            Owner::Function(function) => owner.can_sleep() && self.servers.is_rolling_out(function),
            Owner::Outside(_) => false,
        };
        let mut slots = self.slots.lock();
        let current = slots.get_mut(owner.name());
        let current = current.filter(|slot| slot.is_mixed == is_mixed);
        let slot = match current.filter(|slot| owner.with_revision(|it| it == slot.revision)) {
            Some(slot) => slot,
            None => {
                slots.retain(|_, slot| !slot.owner.is_removed());
                let entry = slots.entry(owner.name().clone());
                entry.insert_entry(Slot::new(owner, is_mixed)).into_mut()
            }
        };
        let age = slot.tried.elapsed();
        let may_fetch = match &slot.loaded {
            None => return Err(self.start(slot, owner)),
            Some(Err(_)) if purpose != Purpose::Combined && age >= REST => {
                return Err(self.start(slot, owner));
            }
            Some(Err(_)) => true,
            Some(Ok(_)) => purpose == Purpose::Recheck || !owner.can_sleep(),
        };
        if may_fetch && age >= slot.rest {
            drop(self.start(slot, owner));
        }
        Ok(slot.loaded.clone().expect("an empty slot has returned"))
    }

    /// In a task of its own, so that a caller who leaves wastes no wake.
    fn start(&'static self, slot: &mut Slot, owner: &Owner) -> Loading {
        if let Some(loading) = &slot.loading {
            return loading.clone();
        }
        let (owner, revision) = (owner.clone(), slot.revision.clone());
        let is_mixed = slot.is_mixed;
        let old = slot.loaded.clone().and_then(Result::ok);
        let task = tokio::spawn(async move {
            let found = self.loader.load(&owner, &revision, is_mixed, old).await;
            if let Err(refusal) = &found {
                let (name, reason) = (owner.name(), refusal.note().unwrap_or(refusal.detail()));
                tracing::warn!(function = %name, reason, "cannot get its OpenAPI document");
            }
            let mut slots = self.slots.lock();
            let slot = slots.get_mut(owner.name());
            if let Some(slot) = slot.filter(|it| it.revision == revision && it.is_mixed == is_mixed)
            {
                slot.settle(found.clone());
            }
            found.map(|it| it.toolbox)
        });
        let stopped = |_| Err(Refusal::new(Cause::NotReady, "The gateway is stopping."));
        let loading = task.map(move |ended| ended.unwrap_or_else(stopped));
        slot.loading.insert(loading.boxed().shared()).clone()
    }
}

impl Slot {
    fn new(owner: &Owner, is_mixed: bool) -> Self {
        Self {
            owner: owner.clone(),
            revision: owner.with_revision(str::to_owned),
            is_mixed,
            loaded: None,
            loading: None,
            tried: Instant::now(),
            rest: REST / 2,
        }
    }

    fn settle(&mut self, found: Result<load::Found, Refusal>) {
        (self.loading, self.tried) = (None, Instant::now());
        self.rest = match (found, &self.loaded) {
            (Ok(found), _) => {
                self.loaded = Some(Ok(found.toolbox));
                if found.is_fresh {
                    RECHECK
                } else {
                    Duration::ZERO
                }
            }
            // The tools that it has are better than none.
            (Err(_), Some(Ok(_))) => RECHECK,
            (Err(refusal), _) => {
                self.loaded = Some(Err(refusal));
                (self.rest * 2).min(match self.owner.can_sleep() {
                    true => LONGEST_SLEEP,
                    false => LONGEST_REST,
                })
            }
        };
    }
}

impl Owner {
    pub(crate) fn name(&self) -> &FunctionName {
        match self {
            Self::Function(function) => function.name(),
            Self::Outside(api) => &api.remote.name,
        }
    }

    fn with_revision<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Function(function) => read(&function.workload().revision),
            Self::Outside(_) => read(""),
        }
    }

    /// Whether fetching its document could wake something.
    fn can_sleep(&self) -> bool {
        let Self::Function(function) = self else {
            return false;
        };
        let workload = function.workload();
        workload.scale.is_some() && (workload.spec.open_api.iter()).any(|it| it.starts_with('/'))
    }

    fn is_removed(&self) -> bool {
        matches!(self, Self::Function(function) if function.is_removed())
    }
}
