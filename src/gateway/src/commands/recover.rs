//! `slimgate cluster recover`: a new cluster from the data folder of one survivor.

use std::path::Path;

use slimgate_store::{Holdings, Stopped};

use super::operator::{block_on, confirm, describe, lacks, say};
use super::{Failure, load_settings, refused};
use crate::cli::ManifestFile;

pub(crate) fn run(data: Option<&Path>, manifest: &ManifestFile, yes: bool) -> Result<(), Failure> {
    let folder = match data {
        Some(folder) => folder.to_owned(),
        None => (load_settings(manifest.load()?.as_ref())?.data_folder()).map_err(refused)?,
    };
    block_on(async {
        let stopped = Stopped::open(&folder).await?;
        let holdings = stopped.holdings()?;
        let name = folder.display();
        say(format_args!(
            "{name} holds {}.",
            describe(&holdings.summary)
        ));
        explain(&holdings);
        confirm("Start a new cluster from this folder?", yes)?;
        let cluster = stopped.recover().await?;
        say(format_args!(
            "{name} is now the only member of the new cluster {cluster:016x}.\n\
             Start this node as before. Move the other members' data folders away, then start \
             them: they join as new nodes."
        ));
        Ok(())
    })
}

fn explain(holdings: &Holdings) {
    let ((term, leader), index) = (holdings.summary.author(), holdings.summary.index());
    let others = match &holdings.other_members[..] {
        [] => "It has no other members, so it should start without this".into(),
        others => format!("It leaves behind {}", others.join(", ")),
    };
    say(format_args!(
        "\nRecovery makes it the only member of a new cluster. {others}.\n\n\
         What may be lost:\n\
         - Every write after the end of its log, even an acknowledged one. It ends at term {term}, \
         leader {leader:016x}, entry {index}. If several folders survive, run this without --yes \
         on each, and choose the highest term; if that is equal, the highest leader; and only \
         then the highest entry.\n\
         - Its last writes are kept even if their callers got an error, and queued calls that \
         have run since may run again."
    ));
    if holdings.missing_blobs > 0 {
        say(format_args!(
            "- This folder {}. If another survives, copy what is in its `blobs` into this one's.",
            lacks(holdings.missing_blobs as u64)
        ));
    }
    if holdings.is_replaced {
        say("- Its cluster has been recovered before. It has nothing that was written since.");
    }
    if holdings.is_restoring {
        say("- It holds an unfinished restore, which must be run again.");
    }
    say(
        "\nThis cannot be undone. Old members cannot join the new cluster, and stop serving data \
         when they meet it. If a majority of them can still be started, do that instead.\n",
    );
}
