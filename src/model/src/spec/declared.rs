//! Annotations that change under a running gateway, and so cannot be refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::annotations::{AUTH, is_read, meant};
use super::{AuthChoice, AuthRule, FunctionSpec, Issuer, Visibility};

const VISIBILITY: &str = "SlimFaas/DefaultVisibility";
const PATHS: &str = "SlimFaas/PathsStartWithVisibility";
/// How much of a bad value an error repeats.
const SHOWN_CHARS: usize = 200;
/// How many bad annotations it names. An object may have thousands.
const SHOWN_ERRORS: usize = 20;

/// The last good annotations of one function.
#[derive(Debug, Default)]
pub struct Declared {
    good: BTreeMap<String, String>,
}

impl Declared {
    /// The settings to run with, and what is wrong with `annotations`, if anything.
    ///
    /// A bad annotation keeps its last good value, or else its default. But no mistake opens
    /// anything. The function is Private if its visibility is unreadable, or a limit that replaces
    /// no other, or if a name may have been meant for any guard. An unreadable trust is Untrusted,
    /// and an unreadable token rule that replaces no other is met by no token.
    pub fn read<'a>(
        &mut self,
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> (FunctionSpec, Option<String>) {
        let (mut good, mut errors) = (BTreeMap::new(), Vec::new());
        for (name, value) in annotations {
            match FunctionSpec::from_annotations([(name, value)]) {
                Ok(_) if is_read(name) => drop(good.insert(name.to_owned(), value.to_owned())),
                Ok(_) => {}
                Err(found) => errors.extend(found),
            }
        }
        let bad: BTreeSet<_> = errors.iter().map(|it| meant(&it.name)).collect();
        // A name that is near none of ours may stand for any that has gone.
        let has_stranger = bad.contains(&None);
        let is_bad = |name: &str| bad.contains(&Some(name));
        for (name, value) in std::mem::take(&mut self.good) {
            if has_stranger || is_bad(&name) {
                good.entry(name).or_insert(value);
            }
        }
        let pairs = good.iter().map(|(name, value)| (&**name, &**value));
        let mut spec = FunctionSpec::from_annotations(pairs).expect("each is good alone");
        self.good = good;

        let lacks_limit = (is_bad("SlimGate/RateLimit") && spec.rate_limit.is_none())
            || (is_bad("SlimGate/McpTools") && spec.tool_rules.is_empty());
        if is_bad(VISIBILITY) || is_bad(PATHS) || lacks_limit || has_stranger {
            spec.close();
        }
        if is_bad(AUTH) && !matches!(spec.auth, AuthChoice::Rule(_)) {
            spec.close();
            spec.auth = AuthChoice::Rule(Arc::new(unmeetable()));
        }
        if is_bad("SlimFaas/SubscribeEvents") {
            for subscription in &mut spec.subscriptions {
                subscription.visibility = Some(Visibility::Private);
            }
        }
        let trusts = [
            "SlimFaas/DefaultTrust",
            "SlimFaas/DefaultTrusted",
            "SlimGate/Trusted",
        ];
        spec.trusted &= !trusts.into_iter().any(is_bad);

        let more = errors.len().saturating_sub(SHOWN_ERRORS);
        let errors = errors.into_iter().take(SHOWN_ERRORS).map(|mut error| {
            error.value = error.value.chars().take(SHOWN_CHARS).collect();
            error.to_string()
        });
        let errors = errors.chain((more > 0).then(|| format!("and {more} more")));
        (spec, errors.reduce(|all, one| format!("{all}; {one}")))
    }
}

impl FunctionSpec {
    /// Leaves outsiders no path and no event.
    fn close(&mut self) {
        self.visibility = Visibility::Private;
        self.path_rules.clear();
        for subscription in &mut self.subscriptions {
            subscription.visibility = None;
        }
    }
}

/// No token has one of no audiences.
fn unmeetable() -> AuthRule {
    AuthRule {
        issuer: Issuer {
            name: "urn:slimgate:unreadable-rule".into(),
            jwks_url: None,
            ca_file: None,
            token_file: None,
        },
        audiences: Vec::new(),
        scopes: Vec::new(),
        claims: Vec::new(),
        public_paths: Vec::new(),
        claim_headers: Vec::new(),
        allows_internal: false,
    }
}
