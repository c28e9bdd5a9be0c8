//! Asks the brokers for offsets.
//!
//! Each request has one fixed version, which every Kafka from 1.0 to 4 takes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, ListOffsetsRequest, MetadataRequest, OffsetFetchRequest,
    TopicName,
};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use slimgate_model::KafkaBinding;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::{Connection, checked};
use super::lag::{Partition, Reading};
use super::{KafkaOptions, LoadTls};

const CONNECTIONS_PER_BROKER: usize = 4;
/// How many more brokers than the bootstrap list has are tried for one request. Each may time out.
const SPARE_TRIES: usize = 2;
/// What `ListOffsets` takes in place of a time.
const OLDEST: i64 = -2;
const END: i64 = -1;

/// The connections, which all bindings share.
pub(super) struct Brokers {
    options: KafkaOptions,
    load_tls: LoadTls,
    pools: Mutex<HashMap<String, Arc<Pool>>>,
    /// The bootstrap servers and the brokers that they have named. One that fails goes last.
    servers: Mutex<Vec<String>>,
}

struct Pool {
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Brokers {
    pub(super) fn new(options: KafkaOptions, load_tls: LoadTls) -> Self {
        Self {
            servers: Mutex::new(options.bootstrap_servers.clone()),
            options,
            load_tls,
            pools: Mutex::default(),
        }
    }

    /// The offsets of a binding. It fails only if no partition's are known.
    pub(super) async fn read(&self, binding: &KafkaBinding) -> anyhow::Result<Reading> {
        let topic = TopicName(binding.topic.clone().into());
        let Some(leaders) = self.leaders(&topic).await? else {
            // A topic is often created by its first message.
            let problem = Some("the topic does not exist".into());
            return Ok(Reading {
                partitions: Vec::new(),
                has_commits: true,
                problem,
            });
        };
        // Commits first, so that none is newer than the end that it is compared with.
        let ids = leaders.values().flatten().copied().collect();
        let commits = self.commits(&binding.consumer_group_id, &topic, ids).await;
        let mut problem = None;
        let commits =
            commits.map_err(|it| problem = Some(it.context("the group's offsets are unknown")));

        let mut partitions = Vec::new();
        let bounds = leaders.iter().map(async |(leader, ids)| {
            let leader = leader.as_deref().context("a partition has no leader")?;
            let lows = self.offsets(leader, &topic, ids, OLDEST).await?;
            anyhow::Ok((ids, lows, self.offsets(leader, &topic, ids, END).await?))
        });
        for bounds in join_all(bounds.collect::<Vec<_>>()).await {
            let Ok((ids, lows, highs)) = bounds.map_err(|it| problem = Some(it)) else {
                continue;
            };
            for &id in ids {
                let (Some(&low), Some(&high)) = (lows.get(&id), highs.get(&id)) else {
                    problem = Some(anyhow!("the leader of partition {id} gave no offsets"));
                    continue;
                };
                let committed = commits.as_ref().ok().and_then(|it| it.get(&id).copied());
                partitions.push(Partition {
                    id,
                    low,
                    high,
                    committed,
                });
            }
        }
        match problem {
            Some(problem) if partitions.is_empty() => Err(problem),
            _ => Ok(Reading {
                partitions,
                has_commits: commits.is_ok(),
                problem: problem.map(|it| format!("{it:#}")),
            }),
        }
    }

    /// The topic's partitions, by their leader's address. `None` if there is no such topic.
    async fn leaders(
        &self,
        topic: &TopicName,
    ) -> anyhow::Result<Option<BTreeMap<Option<String>, Vec<i32>>>> {
        let asked = MetadataRequestTopic::default().with_name(Some(topic.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![asked]))
            .with_allow_auto_topic_creation(self.options.creates_topics);
        let cluster = self.ask_any(&request, 4).await?;
        let brokers = cluster.brokers.iter();
        let addresses: HashMap<_, _> = brokers
            .map(|it| (it.node_id, address(&it.host, it.port)))
            .collect();
        self.learn(addresses.values().collect());

        let topic = cluster
            .topics
            .first()
            .context("the topic was left out of the answer")?;
        match topic.error_code.err() {
            Some(ResponseError::UnknownTopicOrPartition) => return Ok(None),
            Some(error) => return Err(error.into()),
            None => {}
        }
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for partition in &topic.partitions {
            let leader = addresses.get(&partition.leader_id).cloned();
            leaders
                .entry(leader)
                .or_default()
                .push(partition.partition_index);
        }
        Ok(Some(leaders))
    }

    /// Takes note of the cluster's brokers, and forgets those that have left it.
    fn learn<'a>(&'a self, mut known: HashSet<&'a String>) {
        known.extend(&self.options.bootstrap_servers);
        (self.pools.lock()).retain(|address, _| known.contains(address));
        let mut servers = self.servers.lock();
        servers.retain(|address| known.remove(address));
        servers.extend(known.into_iter().cloned());
    }

    /// The group's commits, for the partitions that have one.
    async fn commits(
        &self,
        group: &str,
        topic: &TopicName,
        ids: Vec<i32>,
    ) -> anyhow::Result<HashMap<i32, i64>> {
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let found = self.ask_any(&request, 1).await?;
        checked(found.error_code)?;
        let asked = OffsetFetchRequestTopic::default().with_name(topic.clone());
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(group.to_owned().into()))
            .with_topics(Some(vec![asked.with_partition_indexes(ids)]));
        let answer = self
            .ask(&address(&found.host, found.port), &request, 3)
            .await?;
        checked(answer.error_code)?;
        let partitions = answer.topics.iter().flat_map(|it| &it.partitions);
        partitions
            .clone()
            .try_for_each(|it| checked(it.error_code))?;
        let commits = partitions.map(|it| (it.partition_index, it.committed_offset));
        Ok(commits.filter(|&(_, offset)| offset >= 0).collect())
    }

    /// One end of each partition that `leader` can tell it for.
    async fn offsets(
        &self,
        leader: &str,
        topic: &TopicName,
        ids: &[i32],
        end: i64,
    ) -> anyhow::Result<HashMap<i32, i64>> {
        let partition = |&id| {
            ListOffsetsPartition::default()
                .with_partition_index(id)
                .with_timestamp(end)
        };
        let asked = ListOffsetsTopic::default()
            .with_name(topic.clone())
            .with_partitions(ids.iter().map(partition).collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into());
        let answer = self
            .ask(leader, &request.with_topics(vec![asked]), 2)
            .await?;
        let partitions = answer.topics.iter().flat_map(|it| &it.partitions);
        let known = partitions.filter(|it| it.error_code == 0 && it.offset >= 0);
        Ok(known.map(|it| (it.partition_index, it.offset)).collect())
    }

    /// Asks brokers in turn, until one answers.
    async fn ask_any<R: Request>(&self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        let mut servers = self.servers.lock().clone();
        servers.truncate(self.options.bootstrap_servers.len() + SPARE_TRIES);
        let mut outcome = Err(anyhow!("Kafka__BootstrapServers is empty"));
        for server in servers {
            outcome = self.ask(&server, request, version).await;
            if outcome.is_ok() {
                break;
            }
            self.servers.lock().sort_by_key(|it| *it == server);
        }
        outcome
    }

    async fn ask<R: Request>(
        &self,
        address: &str,
        request: &R,
        version: i16,
    ) -> anyhow::Result<R::Response> {
        let new = || Pool {
            turns: Semaphore::new(CONNECTIONS_PER_BROKER),
            idle: Mutex::default(),
        };
        let pool = (self.pools.lock().entry(address.to_owned()))
            .or_insert_with(|| new().into())
            .clone();
        let exchange = async {
            let _turn = pool.turns.acquire().await?;
            let kept = pool.idle.lock().pop();
            // Brokers close connections that are idle, or whose login has grown old.
            if let Some(mut kept) = kept
                && let Ok(answer) = kept.ask(request, version).await
            {
                pool.idle.lock().push(kept);
                return Ok(answer);
            }
            let mut fresh = Connection::open(address, &self.options, self.load_tls).await?;
            let answer = fresh.ask(request, version).await?;
            pool.idle.lock().push(fresh);
            Ok(answer)
        };
        let limit = self.options.timeout;
        let outcome = timeout(limit, exchange).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", limit.as_secs())));
        outcome.with_context(|| address.to_owned())
    }
}

fn address(host: &str, port: i32) -> String {
    format!("{host}:{port}")
}
