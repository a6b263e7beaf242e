//! The ends trade their last words, and complete the verdict.

use anyhow::{Result, bail};

use super::{Session, Tally, rail_names};
use crate::pair::network::control::{LastWord, Reported};
use crate::pair::network::diagnosis::{Source, blame_gids};
use crate::pair::network::link::{Link, mended_rail};
use crate::pair::network::ports::Ports;

impl Session<'_> {
    /// Returns the first cause of a failure.
    pub(super) fn conclude(
        &self,
        outcome: Result<()>,
        links: &[Link],
        ports: &Ports,
        tally: &mut Tally,
    ) -> Result<()> {
        let (role, verdict) = (self.control.role, &mut tally.verdict);
        let own = self.last_word(&outcome, &rail_names(links), ports);
        let theirs = self.control.part(&own);
        [verdict.client_port_errors, verdict.server_port_errors] =
            role.sort(own.port_errors.clone(), theirs.and_then(|word| word.port_errors.clone()));
        verdict.limits = self.plan.limits.compare(&tally.record, self.style);
        verdict.warnings.extend(self.warnings_about(links));
        let blame = theirs.and_then(|theirs| {
            blame_gids(role.sort(&own.rdma_sources[..], &theirs.rdma_sources[..]))
        });
        let outcome = outcome.and(self.control.failure());
        if let (Err(error), Some(blame), []) = (&outcome, &blame, links) {
            bail!("{blame}. In detail: {error:#}");
        }
        verdict.warnings.extend(blame.map(|blame| format!("these figures are of TCP. {blame}")));
        outcome?;
        verdict.is_complete = true;
        let missed = verdict.limits.iter().find(|limit| !limit.is_met);
        missed.map_or(Ok(()), |limit| bail!("{}", limit.text))
    }

    fn last_word(&self, outcome: &Result<()>, rails: &[String], ports: &Ports) -> LastWord {
        let own_error = outcome.as_ref().err().filter(|error| !error.is::<Reported>());
        let has_missed_rdma =
            self.rails.uses_rdma() && rails.iter().all(|rail| rail.starts_with("tcp"));
        LastWord {
            error: own_error.map(|error| format!("{error:#}")),
            port_errors: ports.errors(rails),
            rdma_sources: if has_missed_rdma {
                Source::all(&self.rails.survey)
            } else {
                Vec::new()
            },
        }
    }

    fn warnings_about(&self, links: &[Link]) -> impl Iterator<Item = String> {
        let mended = mended_rail(links).filter(|_| !self.is_strict()).map(|rail| {
            format!("the link on {rail} broke, and the figures include the recovery. FISHPLATE_LOG=warn shows how")
        });
        let (rails, named) = (rail_names(links), Vec::from_iter(self.rails.named_interfaces()));
        let is_stray = |name: &&str| !named.is_empty() && !named.contains(name) && *name != "lo";
        let stray = rails.iter().filter_map(|rail| rail.strip_prefix("tcp:")).find(is_stray).map(|name| {
            format!("the rails leave {name} out, but the server's address is on it. Give the client another")
        });
        mended.into_iter().chain(stray)
    }
}
