//! One client's test, from the plan to the verdict, at either end.

mod conclusion;
mod rows;
mod watch;

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::cli::command::Test;
use super::cli::options::Options;
use super::network::control::{Control, Role};
use super::network::link::{Link, by_rail};
use super::network::outline::Outline;
use super::network::ports::Ports;
use super::network::rails::Rails;
use super::output::limits::{Limits, Record};
use super::output::table::Style;
use super::output::verdict::{Detail, Verdict};
use super::plan::Plan;
use super::traffic::medium::Medium;
use crate::report::{Report, is_interrupted, say};
use crate::text::printable;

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
        let (own, Proposal { mut plan, style, outline: theirs, token }) = match control.role {
            Role::Client => propose(test, options, &rails, &mut control)?,
            Role::Server => answer(test, options, &mut rails, &control)?,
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
}

/// Gives our outline, and the proposal with the server's in its place.
fn propose(
    test: Test,
    options: &Options,
    rails: &Rails,
    control: &mut Control,
) -> Result<(Outline, Proposal)> {
    let (plan, style) = (Plan::new(test, options), Style::new(options));
    let (outline, token) = (Outline::new(rails, false), RandomState::new().hash_one(()));
    let mut proposal = Proposal { plan, style, outline, token };
    control.tell(&proposal)?;
    let answer: Result<Outline, String> = control.hear()?;
    let theirs = answer.map_err(|cause| anyhow!("the server refuses: {}", printable(&cause)))?;
    if let Some(place) = theirs.better_place(rails, &control.place) {
        control.place = place;
    }
    Ok((std::mem::replace(&mut proposal.outline, theirs), proposal))
}

/// Gives our outline, and the client's proposal.
fn answer(
    test: Test,
    options: &Options,
    rails: &mut Rails,
    control: &Control,
) -> Result<(Outline, Proposal)> {
    let proposal: Proposal = control.hear()?;
    let checked = proposal.plan.check(test).and_then(|()| rails.tune(proposal.plan.tuning));
    let own = checked.map(|()| Outline::new(rails, options.listen.is_none() && !options.local));
    control.tell(&own.as_ref().map_err(|error| format!("{error:#}")))?;
    Ok((own.context("refused the client")?, proposal))
}

fn rail_names(links: &[Link]) -> Vec<String> {
    by_rail(links, |_| 0).into_iter().map(|(rail, _)| rail).collect()
}
