//! `fishplate status`: what this user's jobs on this host are doing.

use std::fmt::{self, Display};
use std::process::ExitCode;

use clap::Args;
use fishplate::{GroupStatus, RailStatus, RankState, RankStatus, Status};
use serde::Serialize;

use crate::host;
use crate::report::Report;
use crate::text::joined;

#[derive(Args)]
pub struct Options {
    /// Print one JSON object instead of the tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Setup {
    host: String,
}

#[derive(Serialize)]
struct Group {
    id: String,
    origin: Option<String>,
    obstacle: Option<String>,
    ranks: Vec<Rank>,
}

#[derive(Serialize)]
struct Rank {
    rank: usize,
    host: String,
    process: u32,
    state: &'static str,
    collectives: u64,
    last_collective: Option<String>,
    operation: Option<String>,
    stalled_seconds: Option<f64>,
    waits_for: Vec<u32>,
    failure: Option<String>,
    rails: Vec<Rail>,
}

#[derive(Serialize)]
struct Rail {
    name: String,
    peers: u32,
    peers_down: u32,
    failovers: u64,
}

#[derive(Serialize)]
struct Summary {
    groups: usize,
    silent_processes: Vec<u32>,
}

pub fn run(options: &Options) -> ExitCode {
    let mut report = Report::new("status", options.json);
    let outcome = Status::of_this_host().map(|Status { groups, silent_processes, .. }| {
        report.begin(&Setup { host: host::name() });
        let summary = Summary { groups: groups.len(), silent_processes };
        groups.into_iter().for_each(|group| report.row(&Group::from(group)));
        report.summary(&summary);
    });
    report.conclude(outcome.map_err(Into::into))
}

impl From<GroupStatus> for Group {
    fn from(GroupStatus { id, origin, ranks, obstacle, .. }: GroupStatus) -> Self {
        let name = |id: u64| format!("{id:016x}");
        let ranks = ranks.into_iter().enumerate().map(|(rank, it)| Rank::new(rank, it)).collect();
        Self { id: name(id), origin: origin.map(name), obstacle, ranks }
    }
}

impl Rank {
    fn new(rank: usize, status: RankStatus) -> Self {
        let state = match status.state {
            RankState::Computing => "computing",
            RankState::Communicating => "communicating",
            RankState::Waiting => "waiting",
            RankState::Failed => "failed",
            RankState::NotAnswering => "not answering",
            RankState::OutOfReach => "out of reach",
            RankState::Left => "left",
            _ => "gone",
        };
        let rail = |RailStatus { name, peers, peers_down, failovers, .. }| Rail {
            name,
            peers,
            peers_down,
            failovers,
        };
        Self {
            rank,
            host: status.host,
            process: status.process,
            state,
            collectives: status.collectives,
            last_collective: status.last_collective,
            operation: status.operation,
            stalled_seconds: status.stalled_for.map(|time| time.as_secs_f64()),
            waits_for: status.waits_for,
            failure: status.failure,
            rails: status.rails.into_iter().map(rail).collect(),
        }
    }

    fn cells(&self) -> [String; 7] {
        let state = match self.stalled_seconds {
            Some(seconds) => format!("{} {seconds:.0}s", self.state),
            None => self.state.to_owned(),
        };
        let operation = match (&self.operation, &self.last_collective) {
            (Some(now), last) if Some(now) != last.as_ref() => now.clone(),
            (Some(now), _) => format!("#{} {now}", self.collectives),
            (None, Some(last)) if self.failure.is_some() => format!("#{} {last}", self.collectives),
            (None, Some(last)) => format!("(after #{} {last})", self.collectives),
            (None, None) => String::new(),
        };
        let cells = [
            self.rank.to_string(),
            self.host.clone(),
            self.process.to_string(),
            state,
            operation,
            joined(&self.waits_for, ","),
            joined(&self.rails, ", "),
        ];
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
    }
}

fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

impl Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "This user's jobs with a rank on {}", self.host)
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = counted(self.ranks.len() as u64, "rank");
        match &self.origin {
            None => writeln!(f, "Job {}, {size}", self.id)?,
            Some(job) => writeln!(f, "Subgroup {} of job {job}, {size}", self.id)?,
        }
        let head = ["RANK", "HOST", "PROCESS", "STATE", "OPERATION", "WAITS FOR", "RAILS"];
        let rows = [head.map(String::from)].into_iter().chain(self.ranks.iter().map(Rank::cells));
        let rows = Vec::from_iter(rows);
        let widths: [_; 7] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
            writeln!(f, "{}", String::from_iter(cells).trim_end())?;
        }
        if let Some((rank, failure)) =
            self.ranks.iter().find_map(|it| Some((it.rank, it.failure.as_ref()?)))
        {
            writeln!(f, "  The error of rank {rank} was: {failure}")?;
        }
        self.obstacle.iter().try_for_each(|obstacle| writeln!(f, "  => {obstacle}"))
    }
}

impl Display for Rail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts = vec![counted(self.peers, "peer")];
        facts.extend((self.peers_down > 0).then(|| format!("{} down", self.peers_down)));
        facts.extend((self.failovers > 0).then(|| counted(self.failovers, "failover")));
        write!(f, "{} ({})", self.name, facts.join(", "))
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.groups, &self.silent_processes[..]) {
            (0, []) => f.write_str(
                "None. A job shows once all its ranks have joined, to its own user, on a host or in a \
                 container where one of them runs.",
            ),
            (groups, []) => write!(f, "{} in all.", counted(groups as u64, "group")),
            (_, silent) => write!(
                f,
                "Not answering, and perhaps stopped: process {}. Another host of the same job can show \
                 the rest of it.",
                joined(silent, ", ")
            ),
        }
    }
}
