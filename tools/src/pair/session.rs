//! One client's test, from the plan to the verdict, at either end.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Options;
use super::command::Test;
use super::control::{Control, LastWord, Reported, Role};
use super::device::Rails;
use super::diagnosis::{Source, blame_gids};
use super::header::{End, Header, printable};
use super::limits::{Limits, Record};
use super::link::{Link, by_rail, mended_rail};
use super::medium::Medium;
use super::outline::Outline;
use super::plan::Plan;
use super::ports::Ports;
use super::probe::{OnlySmallPackets, try_packets};
use super::row::{Shown, Style};
use super::trial::Trial;
use super::verdict::{Detail, Verdict};
use super::watch::Watch;
use crate::bench::amount::in_words;
use crate::bench::{Report, host_name};
use crate::launch::say;
use crate::report::is_interrupted;

/// The client's first word. It is shorter than any MTU.
#[derive(Serialize, Deserialize)]
struct Proposal {
    plan: Plan,
    style: Style,
    outline: Outline,
    token: u64,
}

pub struct Session<'a> {
    test: Test,
    options: &'a Options,
    gpu: Option<u32>,
    rails: Rails,
    control: Control,
    plan: Plan,
    style: Style,
    /// Ours and theirs.
    outlines: [Outline; 2],
    token: u64,
}

/// What the rows so far come to.
struct Tally {
    has_begun: bool,
    record: Record,
    verdict: Verdict,
}

impl<'a> Session<'a> {
    pub fn agree(
        test: Test,
        options: &'a Options,
        gpu: Option<u32>,
        mut rails: Rails,
        mut control: Control,
    ) -> Result<Self> {
        let (own, Proposal { mut plan, style, outline: theirs, token }) = if control.role
            == Role::Client
        {
            let (plan, style) = (Plan::new(test, options), Style::new(options));
            let (outline, token) = (Outline::new(&rails, false), RandomState::new().hash_one(()));
            let mut proposal = Proposal { plan, style, outline, token };
            control.tell(&proposal)?;
            let answer: Result<Outline, String> = control.hear()?;
            let theirs =
                answer.map_err(|cause| anyhow!("the server refuses: {}", printable(&cause)))?;
            control.place = theirs.better_place(&rails, &control.place).unwrap_or(control.place);
            (std::mem::replace(&mut proposal.outline, theirs), proposal)
        } else {
            let proposal: Proposal = control.hear()?;
            let checked = proposal.plan.check(test).and_then(|()| rails.tune(proposal.plan.tuning));
            let own =
                checked.map(|()| Outline::new(&rails, options.listen.is_none() && !options.local));
            control.tell(&own.as_ref().map_err(|error| format!("{error:#}")))?;
            (own.context("refused the client")?, proposal)
        };
        let style = style.or(Style::new(options));
        plan.limits = Limits::new(options, style.report_gbits).or(plan.limits);
        Ok(Self { test, options, gpu, rails, control, plan, style, outlines: [own, theirs], token })
    }

    /// Whether either end has asked for one device.
    fn is_strict(&self) -> bool {
        self.outlines.iter().any(|outline| outline.is_one_device)
    }

    pub fn run(&self, medium: &impl Medium, report: &mut Report) -> Result<()> {
        let detail = match self.options.output {
            Some(_) => Detail::Nothing,
            None if self.test.stands_in() => Detail::Rule,
            None => Detail::All,
        };
        let verdict = Verdict { detail, ..Verdict::default() };
        let mut tally = Tally { has_begun: false, record: Record::default(), verdict };
        let (ports, mut links) = (Ports::new(&self.rails.survey), Vec::new());
        let Self { control, rails, plan, outlines: [own, theirs], token, .. } = self;
        let outcome = own
            .check_reaches(theirs)
            .and_then(|()| Link::open_all(&mut links, control, &rails.settings, plan, *token))
            .and_then(|()| self.measure(medium, &links, &ports, report, &mut tally));
        let outcome = self.conclude(outcome, &links, &ports, &mut tally);

        let Tally { has_begun, mut verdict, .. } = tally;
        verdict.passed = (!is_interrupted()).then_some(outcome.is_ok());
        if has_begun {
            report.summary(&verdict);
        }
        if (!has_begun || detail != Detail::All) && !super::is_local_server(self.options) {
            verdict
                .concerns()
                .iter()
                .for_each(|concern| say(&format!("warning: {}", printable(concern))));
        }
        outcome.map_err(|error| anyhow!("{}", printable(&format!("{error:#}"))))
    }

    fn measure(
        &self,
        medium: &impl Medium,
        links: &[Link],
        ports: &Ports,
        report: &mut Report,
        tally: &mut Tally,
    ) -> Result<()> {
        let Self { test, options, plan, style, control, .. } = self;
        let is_strict = self.is_strict();
        let (watch, report, stage) =
            (Watch::default(), Mutex::new(report), Mutex::new((0, Instant::now())));
        let tick = || {
            let (done, total, doing) =
                progress(plan, *stage.lock().unwrap(), watch.progress.load(Relaxed));
            report.lock().unwrap().progress(done, total, doing);
        };
        let explain = |error: Error| {
            if error.is::<OnlySmallPackets>() { error } else { watch.explain(error) }
        };
        watch.beside((control, links), is_strict, tick, || {
            try_packets(links, plan.bytes_max(), !test.is_latency).map_err(explain)?;
            let columns = style.columns(test.is_latency, plan);
            self.begin(links, ports, &columns, &mut report.lock().unwrap(), tally)
                .map_err(explain)?;
            let rows = if plan.endless { usize::MAX } else { plan.sizes_bytes.len() };
            for (index, &bytes) in plan.sizes_bytes.iter().enumerate().cycle().take(rows) {
                *stage.lock().unwrap() = (index, Instant::now());
                let trial = Trial {
                    medium,
                    links,
                    plan,
                    verb: test.verb,
                    is_latency: test.is_latency,
                    role: control.role,
                    is_strict,
                    bytes,
                    progress: &watch.progress,
                };
                let mut row = trial.run(ports).map_err(|error| match explain(error) {
                    error if error.is::<Reported>() => error,
                    error => error.context(format!("with messages of {bytes} bytes")),
                })?;
                if !options.histogram && !options.unsorted {
                    row.samples_usec = Vec::new();
                }
                let verdict = &mut tally.verdict;
                if tally.record.note(&row, plan.endless) {
                    verdict.show_rails_of(&row);
                }
                verdict.verified_messages =
                    row.verified_messages.map(|more| more + verdict.verified_messages.unwrap_or(0));
                verdict.appendix = style.each_direction(&row, control.role);
                let is_closed = {
                    let mut report = report.lock().unwrap();
                    report.row(&Shown { row: &row, style: *style, options, columns: &columns });
                    report.is_closed()
                };
                let [client_stops, _] =
                    control.role.sort(is_closed, links[0].trade(&is_closed).map_err(explain)?);
                if client_stops {
                    break;
                }
                ensure!(!is_interrupted(), "interrupted");
            }
            Ok(())
        })
    }

    fn begin(
        &self,
        links: &[Link],
        ports: &Ports,
        columns: &str,
        report: &mut Report,
        tally: &mut Tally,
    ) -> Result<()> {
        let Self { test, plan, gpu, .. } = self;
        let (role, rails) = (self.control.role, rail_names(links));
        let own = End {
            host: host_name(),
            gpu: *gpu,
            ports: rails.iter().map(|rail| ports.describe(rail)).collect(),
        };
        let theirs = links[0].trade(&own)?;
        let [client, server] = role.sort(&own, &theirs);
        let [first, second] =
            [client, server].map(|end| end.ports.first().and_then(|port| port.mtu_bytes));
        let path_mtu_bytes = first.zip(second).map(|(first, second)| first.min(second));
        if let Some((asked, mtu)) =
            plan.tuning.mtu_bytes.zip(path_mtu_bytes).filter(|&(asked, mtu)| mtu < asked.into())
        {
            tally
                .verdict
                .warnings
                .push(format!("-m asks for an MTU of {asked}, and a port allows only {mtu}"));
        }
        report.begin(&Header {
            is_shown: tally.verdict.detail != Detail::Nothing,
            columns,
            title: test.title(plan.bidirectional),
            role,
            rail: links[0].rail(),
            path_mtu_bytes,
            server_host: &server.host,
            gpu: *gpu,
            plan,
            style: self.style,
            client,
            server,
        });
        report.summary_so_far(&tally.verdict);
        tally.has_begun = true;
        Ok(())
    }

    /// Trades last words, and completes the verdict. Returns the first cause of a failure.
    fn conclude(
        &self,
        outcome: Result<()>,
        links: &[Link],
        ports: &Ports,
        tally: &mut Tally,
    ) -> Result<()> {
        let (role, rails, verdict) = (self.control.role, rail_names(links), &mut tally.verdict);
        let has_missed_rdma = rails.iter().all(|rail| rail.starts_with("tcp"));
        let sources = Some(Source::all(&self.rails.survey))
            .filter(|_| has_missed_rdma && self.rails.uses_rdma());
        let own = LastWord {
            error: outcome
                .as_ref()
                .err()
                .filter(|error| !error.is::<Reported>())
                .map(|error| format!("{error:#}")),
            port_errors: ports.errors(&rails),
            rdma_sources: sources.unwrap_or_default(),
        };
        let theirs = self.control.part(&own);
        [verdict.client_port_errors, verdict.server_port_errors] =
            role.sort(own.port_errors.clone(), theirs.and_then(|word| word.port_errors.clone()));
        verdict.limits = self.plan.limits.compare(&tally.record, self.style);
        verdict.warnings.extend(mended_rail(links).filter(|_| !self.is_strict()).map(|rail| {
            format!("the link on {rail} broke, and the figures include the recovery. FISHPLATE_LOG=warn shows how")
        }));
        let named = Vec::from_iter(self.rails.named_interfaces());
        let is_stray = |name: &&str| !named.is_empty() && !named.contains(name) && *name != "lo";
        let stray = rails.iter().filter_map(|rail| rail.strip_prefix("tcp:")).find(is_stray);
        verdict.warnings.extend(stray.map(|name| {
            format!("the rails leave {name} out, but the server's address is on it. Give the client another")
        }));
        let blame = theirs.and_then(|theirs| {
            blame_gids(role.sort(&own.rdma_sources[..], &theirs.rdma_sources[..]))
        });
        match (outcome.and(self.control.failure()), blame) {
            (Err(error), Some(blame)) if links.is_empty() => bail!("{blame}. In detail: {error:#}"),
            (outcome, blame) => {
                verdict
                    .warnings
                    .extend(blame.map(|blame| format!("these figures are of TCP. {blame}")));
                outcome?;
            }
        }
        verdict.is_complete = true;
        verdict
            .limits
            .iter()
            .find(|limit| !limit.is_met)
            .map_or(Ok(()), |limit| bail!("{}", limit.text))
    }
}

fn rail_names(links: &[Link]) -> Vec<String> {
    by_rail(links, |_| 0).into_iter().map(|(rail, _)| rail).collect()
}

/// How many steps are done of how many, and what they are. The size at `index` began at `start`.
fn progress(plan: &Plan, (index, start): (usize, Instant), count: usize) -> (usize, usize, String) {
    let size = in_words(plan.sizes_bytes[index] as u64);
    match plan.duration_sec {
        _ if plan.endless => (0, 0, format!("{size}, until Ctrl-C")),
        _ if plan.sizes_bytes.len() > 1 => {
            (index, plan.sizes_bytes.len(), format!("sizes, now {size}"))
        }
        Some(seconds) => {
            (start.elapsed().as_secs() as usize, seconds.ceil() as usize, "seconds".to_owned())
        }
        None if count == 0 => (0, 0, size),
        None => (count, plan.iterations * plan.connections, format!("of {size}")),
    }
}
