//! The header, and a row for each size.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Error, Result, ensure};

use super::watch::Watch;
use super::{Session, Tally, rail_names};
use crate::host;
use crate::pair::network::control::Reported;
use crate::pair::network::link::Link;
use crate::pair::network::packet_sizes::{OnlySmallPackets, try_packets};
use crate::pair::network::ports::Ports;
use crate::pair::output::header::{End, Header};
use crate::pair::output::row::Row;
use crate::pair::output::table::Shown;
use crate::pair::output::verdict::Detail;
use crate::pair::plan::Plan;
use crate::pair::traffic::medium::Medium;
use crate::pair::traffic::trial::Trial;
use crate::report::{Report, is_interrupted};
use crate::text::in_words;

impl Session<'_> {
    pub(super) fn measure(
        &self,
        medium: &impl Medium,
        links: &[Link],
        ports: &Ports,
        report: &mut Report,
        tally: &mut Tally,
    ) -> Result<()> {
        let Self { test, plan, style, control, .. } = self;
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
        watch.beside((control, links), self.is_strict(), tick, || {
            try_packets(links, plan.bytes_max(), !test.is_latency).map_err(explain)?;
            let columns = style.columns(test.is_latency, plan);
            self.begin(links, ports, &columns, &mut report.lock().unwrap(), tally)
                .map_err(explain)?;
            let rows = if plan.endless { usize::MAX } else { plan.sizes_bytes.len() };
            for (index, &bytes) in plan.sizes_bytes.iter().enumerate().cycle().take(rows) {
                *stage.lock().unwrap() = (index, Instant::now());
                let row = self.run_trial(medium, links, ports, bytes, &watch)?;
                let is_closed = self.show(row, &columns, &mut report.lock().unwrap(), tally);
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

    fn run_trial(
        &self,
        medium: &impl Medium,
        links: &[Link],
        ports: &Ports,
        bytes: usize,
        watch: &Watch,
    ) -> Result<Row> {
        let trial = Trial {
            medium,
            links,
            plan: &self.plan,
            verb: self.test.verb,
            is_latency: self.test.is_latency,
            role: self.control.role,
            is_strict: self.is_strict(),
            bytes,
            progress: &watch.progress,
        };
        trial.run(ports).map_err(|error| match watch.explain(error) {
            error if error.is::<Reported>() => error,
            error => error.context(format!("with messages of {bytes} bytes")),
        })
    }

    /// Returns whether the report takes no more rows.
    fn show(&self, mut row: Row, columns: &str, report: &mut Report, tally: &mut Tally) -> bool {
        let Self { options, style, .. } = *self;
        if !options.histogram && !options.unsorted {
            row.samples_usec = Vec::new();
        }
        let verdict = &mut tally.verdict;
        if tally.record.note(&row, self.plan.endless) {
            verdict.show_rails_of(&row);
        }
        verdict.verified_messages =
            row.verified_messages.map(|more| more + verdict.verified_messages.unwrap_or(0));
        verdict.appendix = style.each_direction(&row, self.control.role);
        report.row(&Shown { row: &row, style, options, columns });
        report.is_closed()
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
            host: host::name(),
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
