//! Finds the most that the cluster takes of a load, offers twice that, and judges what it does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use tokio::time::Instant;

use super::Finding;
use super::caller::Failure;
use super::pace;
use super::traffic::{Kind, MIX, Mix, Traffic};
use crate::report::percentiles;

/// From one rate of the search to the next.
const STEP: f64 = 1.4;
/// The cluster keeps up with a rate if it serves this share of it.
const KEEPS_UP: f64 = 0.9;
/// The share of the peak that must be left under overload.
const USEFUL_SHARE: f64 = 0.8;
/// A right answer that takes longer is of no use.
const USEFUL_WITHIN: Duration = Duration::from_secs(5);
const QUICK_SECONDS: f32 = 1.0;
/// The share of requests that may be late, broken or unsent.
const WASTED_SHARE: f64 = 0.01;

#[derive(clap::Args)]
#[group(id = "overload")]
pub(crate) struct Options {
    /// What to overload the cluster with, in turn. With no value, nothing
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0.., default_value = "function,writes,mix")]
    pub(super) loads: Vec<Load>,
    /// The length of each step of a search for the peak
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u64).range(1..=30))]
    step_seconds: u64,
    /// The length of each overload
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=60))]
    overload_seconds: u64,
    /// The most requests a second that are ever offered
    #[arg(long, default_value_t = 40_000, value_parser = value_parser!(u32).range(20..=200_000))]
    max_rate: u32,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Load {
    /// Sync calls to a function that takes only so many at once
    Function,
    /// Values of 64 KiB
    Writes,
    /// The soak's own requests
    Mix,
}

impl Load {
    fn mix(self) -> Mix {
        match self {
            Self::Function => &[(Kind::SlowCall, 1)],
            Self::Writes => &[(Kind::LargeValue, 1)],
            Self::Mix => MIX,
        }
    }

    pub(super) async fn examine(
        self,
        traffic: &Arc<Traffic>,
        first_rate: u32,
        options: &Options,
    ) -> Result<[Finding; 2]> {
        let highest = f64::from(options.max_rate) / 2.0;
        let (mut rate, mut peak) = (highest.min(first_rate.into()), 0.0_f64);
        let (run, is_peak) = loop {
            let step = self.offer(traffic, rate, options.step_seconds).await?;
            peak = peak.max(step.useful_rate());
            if !step.keeps_up(rate) || rate >= highest {
                let twice = 2.0 * peak.clamp(rate / 2.0, highest);
                let run = self.offer(traffic, twice, options.overload_seconds).await?;
                // If it keeps up after all, the step met a stall and not the peak.
                let is_peak = !run.keeps_up(twice);
                if is_peak || rate >= highest {
                    break (run, is_peak);
                }
                (rate, peak) = (twice, run.useful_rate());
            }
            rate = highest.min(rate * STEP);
        };
        // Near the highest rate, twice the peak may not have been offered.
        Ok(run.judge(peak).map(|it| Finding {
            check: format!("{self:?} at twice its peak: {}", it.check),
            is_met: it.is_met.filter(|_| is_peak && peak < highest * KEEPS_UP),
            ..it
        }))
    }

    async fn offer(self, traffic: &Arc<Traffic>, rate: f64, seconds: u64) -> Result<Run> {
        let (began, mut run) = (Instant::now(), Run::new(Duration::from_secs(seconds)));
        let (length, mut example) = (run.length, None);
        let record = |it: pace::Ended| {
            run.add(it.due - began, it.took, &it.outcome);
            example = it.outcome.err().or(example.take());
        };
        let unsent = pace::offer(traffic, self.mix(), rate, length, record).await?;
        run.wasted += unsent;
        let (useful, refused) = (run.useful_rate(), run.refusals.len());
        eprintln!(
            "{self:?} at {rate:.0}/s: {useful:.0}/s useful, {refused} refused, {} wasted {}",
            run.wasted,
            example.as_ref().map_or("", Failure::text),
        );
        traffic.ledger.settle(&traffic.caller).await;
        Ok(run)
    }
}

/// How the requests of one rate ended.
struct Run {
    length: Duration,
    useful: u64,
    /// Those of them that ended in the second half, when the lines have filled.
    useful_late: u64,
    /// The seconds that each took.
    refusals: Vec<f32>,
    wasted: u64,
}

impl Run {
    fn new(length: Duration) -> Self {
        Self {
            length,
            useful: 0,
            useful_late: 0,
            refusals: Vec::new(),
            wasted: 0,
        }
    }

    fn add(&mut self, due: Duration, took: Duration, outcome: &Result<(), Failure>) {
        match outcome {
            Ok(()) if took <= USEFUL_WITHIN => {
                self.useful += 1;
                self.useful_late +=
                    u64::from((self.length / 2..self.length).contains(&(due + took)));
            }
            Err(Failure::Refused(_)) => self.refusals.push(took.as_secs_f32()),
            _ => self.wasted += 1,
        }
    }

    fn useful_rate(&self) -> f64 {
        self.useful_late as f64 / (self.length / 2).as_secs_f64()
    }

    fn keeps_up(&self, rate: f64) -> bool {
        self.useful_rate() >= rate * KEEPS_UP
    }

    fn judge(self, peak: f64) -> [Finding; 2] {
        let (rate, refused) = (self.useful_rate(), self.refusals.len() as u64);
        let all = (self.useful + refused + self.wasted) as f64;
        let (share, wasted) = (rate / peak, self.wasted as f64 / all);
        let [slow] = percentiles(self.refusals, [0.99]);
        let slow = if refused == 0 { 0.0 } else { slow };
        [
            Finding {
                check: "useful".into(),
                measured: format!("{rate:.0}/s of {peak:.0}/s: {:.0}%", share * 100.0),
                target: format!("≥ {}%", USEFUL_SHARE * 100.0),
                is_met: Some(share >= USEFUL_SHARE),
            },
            Finding {
                check: "the rest".into(),
                measured: format!(
                    "{refused} refused, p99 {slow:.2} s; {:.1}% wasted",
                    wasted * 100.0
                ),
                target: format!("≤ {QUICK_SECONDS} s; ≤ {}%", WASTED_SHARE * 100.0),
                is_met: Some(refused > 0 && slow <= QUICK_SECONDS && wasted <= WASTED_SHARE),
            },
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers 200 a second for 20 s where the peak is 100. `answer` gives each one's milliseconds.
    fn verdicts(answer: impl Fn(u64) -> (u64, Result<(), Failure>)) -> [bool; 2] {
        let mut run = Run::new(Duration::from_secs(20));
        for turn in 0..4000 {
            let (took, outcome) = answer(turn);
            let [due, took] = [turn * 5, took].map(Duration::from_millis);
            run.add(due, took, &outcome);
        }
        run.judge(100.0).map(|it| it.is_met.unwrap())
    }

    /// Serves every other request, and treats the rest as given.
    fn half(took: u64, failure: fn(String) -> Failure) -> [bool; 2] {
        verdicts(|turn| match turn % 2 {
            0 => (500, Ok(())),
            _ => (took, Err(failure(String::new()))),
        })
    }

    #[test]
    fn the_excess_must_be_refused_and_quickly() {
        assert_eq!(half(3, Failure::Refused), [true, true]);
        assert_eq!(half(4500, Failure::Refused), [true, false]);
        assert_eq!(half(3, Failure::Broken), [true, false]);
    }

    #[test]
    fn a_line_that_grows_without_bound_is_of_no_use() {
        assert_eq!(verdicts(|turn| (turn * 5, Ok(()))), [false, false]);
    }

    #[test]
    fn a_good_start_hides_no_collapse() {
        let collapse = |turn| match turn < 2400 {
            true => (1, Ok(())),
            false => (1, Err(Failure::Refused(String::new()))),
        };
        assert_eq!(verdicts(collapse), [false, true]);
    }
}
