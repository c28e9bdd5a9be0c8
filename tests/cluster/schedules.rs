//! Schedules under clocks that jump, downtime and failovers. Their runs stay queued, to be counted.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::caller::insist;
use super::harness::Cluster;
use super::preload::preload;
use crate::support::{Client, Gateway, Setup, Signal, TOKEN, eventually};

/// Adds the jobs `made`, `configured` and `beat`, which start no run.
pub(super) fn with_jobs(setup: Setup, configured: Value) -> Setup {
    let job = json!({"Image": "none", "NumberParallelJob": 0});
    let jobs = json!({
        "Configurations": {"made": job, "configured": job, "beat": job},
        "Schedules": {"configured": configured},
    });
    setup.setting("SlimFaas__JobsConfiguration", jobs.to_string())
}

/// It is safe to repeat, since it names the id.
async fn schedule(client: &Client, job_and_id: &str, body: Value) {
    let put = || {
        let call = client.call("PUT", &format!("/job-schedules/{job_and_id}"));
        let call = call.bearer(TOKEN).header("if-none-match", "*");
        (call.header("content-type", "application/json")).body(body.to_string())
    };
    let reply = insist(put).await;
    assert!(matches!(reply.status, 201 | 412), "{reply:?}");
}

async fn runs(client: &Client, job: &str) -> i64 {
    let list = insist(|| client.get(&format!("/job/{job}")).bearer(TOKEN)).await;
    list.json().as_array().unwrap().len() as i64
}

/// Returns once the leader has fired all that was due, since it fires in order of time.
async fn settle(client: &Client) {
    let before = runs(client, "beat").await;
    schedule(client, "beat/once", json!({"Schedule": "@every 1s"})).await;
    eventually("a beat", async || runs(client, "beat").await > before).await;
    insist(|| (client.call("DELETE", "/job-schedules/beat/once")).bearer(TOKEN)).await;
}

fn seconds(time: &str) -> i64 {
    let time: Timestamp = format!("{time}Z").parse().unwrap();
    time.as_second()
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

async fn until_next_second() {
    let gone = Timestamp::now().subsec_millisecond().unsigned_abs();
    sleep(Duration::from_millis((1001 - gone).into())).await;
}

/// The wall clock of a cluster's nodes.
struct Clock(TempDir);

impl Clock {
    fn set(&self, time: &str) {
        let next = self.0.path().join("next");
        symlink((seconds(time) - now()).to_string(), &next).unwrap();
        fs::rename(next, self.0.path().join("shift")).unwrap();
    }
}

async fn start_at(time: &str, size: usize, configured: Value) -> (Cluster, Clock) {
    let setup = || with_jobs(Gateway::with([]), configured.clone());
    let mut cluster = Cluster::planned(size, setup).await;
    let clock = Clock(TempDir::new().unwrap());
    for node in 0..size {
        cluster[node].set("CLOCK_SHIFT_SECONDS", clock.0.path().join("shift"));
        // The host's zone counts for nothing.
        cluster[node].set("TZ", "Asia/Tokyo");
        preload(&mut cluster[node], "shifted_clock").await;
    }
    clock.set(time);
    cluster.start_all().await;
    (cluster, clock)
}

#[tokio::test]
async fn the_status_tells_each_next_occurrence() {
    let table = [
        ("*/20 * * * *", Some("2031-03-05T10:20")),
        ("5/20 * * * *", Some("2031-03-05T11:05")),
        ("30 6 * * 1-5", Some("2031-03-06T06:30")),
        ("0 0 15 * 0", Some("2031-03-09T00:00")),
        ("0 0 30 2 *", None),
    ];
    let configured = table.map(|it| json!({"Schedule": it.0}));
    let (cluster, _clock) = start_at("2031-03-05T10:07", 1, json!(configured)).await;
    let made = json!({"Schedule": "@daily", "TimeZone": "America/New_York"});
    schedule(&cluster[0], "configured/mine", made).await;

    let status = cluster[0].get("/jobs/status").bearer(TOKEN).send().await;
    let mut jobs = status.json().as_array().unwrap().clone().into_iter();
    let listed = jobs.find(|it| it["Name"] == "configured").unwrap()["Schedules"].take();
    let expected = table
        .into_iter()
        .chain([("@daily", Some("2031-03-06T05:00"))]);
    for (at, (text, next)) in expected.enumerate() {
        assert_eq!(listed[at]["Schedule"], text);
        assert_eq!(
            listed[at]["NextExecutionTimestamp"],
            json!(next.map(seconds))
        );
    }
    assert_eq!(listed[0]["Id"].as_str().unwrap().len(), 8);
    assert_eq!(listed[5]["Id"], "mine");
    cluster[0]
        .until_logged(&["never occurs", "0 0 30 2 *"])
        .await;
}

#[tokio::test]
async fn a_daily_schedule_fires_once_on_both_days_when_the_clocks_change() {
    let daily = json!([{"Schedule": "30 2 * * *", "TimeZone": "Europe/Berlin"}]);
    let (cluster, clock) = start_at("2027-03-28T00:00", 1, daily).await;
    settle(&cluster[0]).await;
    for (time, count) in [
        ("2027-03-28T00:55", 0),
        ("2027-03-28T01:00", 1),
        ("2027-03-28T01:30", 1),
        // The summer's days are caught up on with one run.
        ("2027-10-31T00:25", 2),
        ("2027-10-31T00:30", 3),
        ("2027-10-31T01:30", 3),
    ] {
        clock.set(time);
        settle(&cluster[0]).await;
        assert_eq!(runs(&cluster[0], "configured").await, count, "{time}");
    }
}

#[tokio::test]
async fn downtime_gives_one_run_and_a_clock_that_jumps_repeats_none() {
    let minutely = json!({"Schedule": "* * * * *"});
    let (mut cluster, clock) = start_at("2031-03-05T10:07", 3, json!([minutely])).await;
    let client = *cluster[1];
    schedule(&client, "made/a", minutely).await;
    let counts = async || {
        [
            runs(&client, "made").await,
            runs(&client, "configured").await,
        ]
    };
    settle(&client).await;

    // Nothing tells the leader, which sleeps.
    clock.set("2031-03-05T10:08");
    eventually("the jump is noticed", async || counts().await == [1, 1]).await;

    cluster.kill_all().await;
    clock.set("2031-03-05T13:08");
    cluster.start_all().await;
    settle(&client).await;
    assert_eq!(counts().await, [2, 2]);

    for (time, count) in [
        ("2031-03-05T13:09", 3),
        ("2031-03-05T13:08:59", 3),
        // Too far back to wait for.
        ("2031-03-04T09:00", 3),
        ("2031-03-04T09:01", 4),
    ] {
        clock.set(time);
        settle(&client).await;
        assert_eq!(counts().await, [count; 2], "{time}");
    }
}

#[tokio::test]
async fn a_leader_that_dies_before_it_hears_of_its_firing_leaves_one_run() {
    let (mut cluster, clock) = start_at("2031-03-05T10:07", 3, json!([])).await;
    schedule(&cluster[0], "made/a", json!({"Schedule": "8 10 * * *"})).await;
    let leader = cluster.until_whole().await;
    let others = cluster.others(leader);
    until_next_second().await;
    clock.set("2031-03-05T10:07:59");
    // Any new schedule makes the leader look at the clock.
    schedule(&cluster[leader], "beat/a", json!({"Schedule": "@yearly"})).await;

    // The firing reaches the others, and their answers are lost. Other timings must end alike.
    sleep(Duration::from_millis(850)).await;
    (others.iter()).for_each(|&it| cluster.network.hold(it, leader));
    sleep(Duration::from_millis(250)).await;
    cluster[leader].stop(Signal::KILL).await;
    cluster.network.heal();

    let next = cluster.leader_among(&others).await;
    settle(&cluster[next]).await;
    assert_eq!(runs(&cluster[next], "made").await, 1);
}

/// A schedule for every second, in a cluster that was set up [`with_jobs`].
pub(super) struct Ticking {
    /// The second in which it was made. A slow answer leaves more than one.
    made: RangeInclusive<i64>,
}

impl Ticking {
    pub(super) async fn start(client: &Client) -> Self {
        until_next_second().await;
        let before = now();
        schedule(client, "made/tick", json!({"Schedule": "@every 1s"})).await;
        Self {
            made: before..=now(),
        }
    }

    /// Checks that there are as many runs as seconds have passed: never more, and in time no fewer.
    pub(super) async fn assert_exact(&self, client: &Client) {
        let is_level = async || {
            let least = now() - self.made.end();
            let count = runs(client, "made").await;
            let most = now() - self.made.start();
            assert!(count <= most, "{count} runs of {most} occurrences");
            count >= least
        };
        eventually("no occurrence is missed", &is_level).await;
        // One run too many hides while the latest is still to come.
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(1) {
            is_level().await;
            sleep(Duration::from_millis(100)).await;
        }
    }
}
