//! A caller of the store that expects outages, and knows what each failure says of its write.

use std::time::Duration;

use crate::support::{Call, Client, Connection, Reply, wait_for};

#[derive(Debug)]
pub(super) enum Outcome {
    Answered(Reply),
    /// It was never sent, or the node said that nothing changed.
    Refused(String),
    /// A write may apply, now or at any later time.
    Unknown(String),
}

/// Keeps one connection to one node, and makes another when that fails.
pub(super) struct Caller {
    client: Client,
    patience: Duration,
    connection: Option<Connection>,
}

impl Caller {
    pub(super) fn new(client: Client, patience: Duration) -> Self {
        Self {
            client,
            patience,
            connection: None,
        }
    }

    pub(super) async fn send(&mut self, call: Call) -> Outcome {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => match self.client.try_connect().await {
                Ok(connection) => connection,
                Err(error) => {
                    // A node that is down refuses at once, and must not make its caller spin.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    return Outcome::Refused(error.to_string());
                }
            },
        };
        let reply = match tokio::time::timeout(self.patience, connection.try_send(call)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return Outcome::Unknown(error.to_string()),
            Err(error) => return Outcome::Unknown(error.to_string()),
        };
        self.connection = Some(connection);
        match (reply.status, reply.header("retry-after")) {
            (429 | 503, Some(_)) => Outcome::Refused(reply.text().to_owned()),
            (503, None) => Outcome::Unknown(reply.text().to_owned()),
            _ => Outcome::Answered(reply),
        }
    }
}

pub(super) fn path(id: &str) -> String {
    format!("/data/sets/{id}")
}

/// Repeats a call while the store is unavailable: a busy machine can bring an election at any time.
pub(super) async fn insist(call: impl Fn() -> Call) -> Reply {
    wait_for("the store answers", async || {
        Some(call().send().await).filter(|reply| reply.status != 503)
    })
    .await
}

pub(super) async fn write(client: &Client, id: &str, value: &str) {
    let reply = insist(|| client.post(&path(id)).body(value.to_owned())).await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

pub(super) async fn read(client: &Client, id: &str) -> Option<String> {
    let reply = insist(|| client.get(&path(id))).await;
    assert!(matches!(reply.status, 200 | 404), "{reply:?}");
    (reply.status == 200).then(|| reply.text().to_owned())
}

const SAMPLES: usize = 20;

/// Writes values that [`assert_samples`] expects.
pub(super) async fn write_samples(client: &Client) {
    for at in 0..SAMPLES {
        write(
            client,
            &format!("sample-{at}"),
            &format!("value {at} of the samples"),
        )
        .await;
    }
}

pub(super) async fn assert_samples(clients: &[Client]) {
    for client in clients {
        for at in 0..SAMPLES {
            let value = read(client, &format!("sample-{at}")).await;
            assert_eq!(
                value,
                Some(format!("value {at} of the samples")),
                "{client:?}"
            );
        }
    }
}
