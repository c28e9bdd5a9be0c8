//! What is sampled of one function.

use std::time::Duration;

use slimgate_model::{Function, ScrapeSpec, Trigger};
use slimgate_promql::{Query, QueryError, Wanted};

use super::inquiry::Asked;
use super::{LOOKBACK_INTERVALS, RETENTION, SamplerOptions, own};

/// It is made anew when the function's annotations or the operators' queries change.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) triggers: Vec<Trigger>,
    /// One for each trigger.
    pub(super) queries: Vec<Result<Query, QueryError>>,
    /// By those, and by the operators' queries.
    pub(super) wanted: Wanted,
    pub(super) interval: Duration,
    pub(super) warm_up: Duration,
    /// Whether an operator's query covers it.
    pub(super) is_asked: bool,
    pub(super) has_own_series: bool,
    /// Whether its replicas are scraped.
    pub(super) scrapes: bool,
    /// Whether a trigger reads what they show.
    pub(super) needs_scrapes: bool,
    made_from: Option<(u64, Option<Duration>, ScrapeSpec)>,
}

impl Plan {
    pub(super) fn new(function: &Function, asked: &Asked, options: &SamplerOptions) -> Self {
        let (spec, name) = (&function.workload().spec, function.name().as_str());
        let parse =
            |it: &Trigger| Query::parse(&Trigger::fill(&it.query, name, &options.namespace));
        let queries: Vec<_> = spec.scale.triggers.iter().map(parse).collect();
        let of_triggers = || queries.iter().flatten();
        let all = || of_triggers().chain(asked.about(name));
        let interval = spec.scale.scrape_interval.unwrap_or(options.interval);
        let reach = of_triggers().map(Query::reach).max().unwrap_or_default();
        Self {
            triggers: spec.scale.triggers.clone(),
            wanted: all().collect(),
            interval,
            warm_up: reach.min(RETENTION).max(interval * LOOKBACK_INTERVALS),
            is_asked: asked.about(name).next().is_some(),
            has_own_series: all().any(|it| is_open(it) || it.names().any(own::is_own)),
            scrapes: spec.scrape.is_on() && all().any(reads_replicas),
            needs_scrapes: of_triggers().any(reads_replicas),
            made_from: Some((
                asked.version,
                spec.scale.scrape_interval,
                spec.scrape.clone(),
            )),
            queries: queries.clone(),
        }
    }

    pub(super) fn is_current(&self, function: &Function, asked: &Asked) -> bool {
        let spec = &function.workload().spec;
        self.triggers == spec.scale.triggers
            && (self.made_from.as_ref()).is_some_and(|(version, interval, scrape)| {
                (*version, *interval, scrape)
                    == (asked.version, spec.scale.scrape_interval, &spec.scrape)
            })
    }
}

fn reads_replicas(query: &Query) -> bool {
    is_open(query) || !query.names().all(own::is_own)
}

/// Whether it selects series without spelling out their name.
pub(super) fn is_open(query: &Query) -> bool {
    Wanted::from_iter([query]).has_patterns()
}
