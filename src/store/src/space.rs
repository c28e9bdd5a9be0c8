//! How much may be stored.
//!
//! The `account` is part of the state, and decides in `apply`. The leader stamps the limits into
//! each entry, so that every node decides alike; they follow from the settings and the members'
//! `volumes`. A volume can fill up below the quota, and `relief` is the way out of that.

mod account;
mod gauges;
pub(crate) mod relief;
mod volumes;

pub use self::account::Full;
pub(crate) use self::account::{Account, Kind, Limits, file_cost, row_cost};
pub(crate) use self::gauges::register_gauges;
pub use self::volumes::Quotas;
pub(crate) use self::volumes::{Volume, Volumes};
use crate::service::Shared;
use crate::{SpaceStatus, Use};

impl Shared {
    /// As this node has it, which needs no quorum. `None` while the store is closed.
    pub(crate) fn space(&self) -> Option<SpaceStatus> {
        let account = self.opened.read().as_ref()?.machine.progress().account;
        Some(SpaceStatus {
            quota_bytes: self.volumes.limits().quota,
            used: Use::of(&account),
            volumes: self.volumes.statuses(),
        })
    }
}

impl Use {
    pub(crate) fn of(account: &Account) -> Self {
        Self {
            sets_bytes: account.used(Kind::Sets),
            files_bytes: account.used(Kind::Files),
            queues_bytes: account.used(Kind::Queues),
        }
    }
}
