//! The rows of `all` for OpenAPI tools.

use std::slice;

use anyhow::{Result, bail, ensure};

use super::{calls, compile, folder};
use crate::bench::all::{Beside, Figures, Plan, Unit};
use crate::cores;

const FASTMCP: Beside = Beside::Peer("FastMCP");

pub(crate) async fn rows(plan: &Plan) -> Result<()> {
    let (folder, cores) = (folder()?, cores::pair()?);
    let folder = folder.path();
    let all = calls(slice::from_ref(&plan.build), folder, cores, plan.turns()).await?;
    let [peer, plain, tool] = &all[..] else {
        bail!("one build has three series");
    };
    for (name, beside, other) in [
        ("tools/call", FASTMCP, peer),
        (
            "tools/call, over the proxy's cost",
            Beside::Floor("a plain call"),
            plain,
        ),
    ] {
        let rounds = tool.microseconds.iter().zip(&other.microseconds);
        let pairs = rounds.map(|(&ours, &theirs)| [ours, theirs]);
        plan.add(name, Figures::new(Unit::CpuMicroseconds, beside, pairs));
    }

    let small = folder.join("pets.json");
    for document in [&small].into_iter().chain(&plan.settings.document) {
        let measure = async {
            let mut pairs = Vec::new();
            for _ in 0..plan.settings.rounds {
                let (_, theirs, expected) = compile::fastmcp(folder, cores.0, document).await?;
                let (ours, tools) =
                    compile::slimgate(&plan.build, folder, cores.0, document).await?;
                ensure!(
                    tools == expected,
                    "{tools} tools, and {expected} in FastMCP"
                );
                pairs.push([ours * 1e3, theirs * 1e3]);
            }
            Ok(Figures::new(Unit::Milliseconds, FASTMCP, pairs))
        };
        let kib = document.metadata()?.len().div_ceil(1024);
        plan.row(&format!("Compile a document of {kib} KiB"), measure)
            .await;
    }
    Ok(())
}
