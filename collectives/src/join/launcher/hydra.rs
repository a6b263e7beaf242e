//! Hydra, the `mpiexec` of MPICH and Intel MPI.

use std::fs;

use fishplate_transport::Result;

use super::{Launch, job_from, text};

const NAMES: [&str; 2] = ["PMI_RANK", "PMI_SIZE"];

pub(super) fn mpiexec() -> Result<Option<Launch>> {
    // `srun --mpi=pmi2` sets the others too.
    if text("MPI_LOCALNRANKS")?.is_none() {
        return Ok(None);
    }
    let Some(launch) = other_pmi()? else { return Ok(None) };
    let job = match job_from("mpiexec", &["I_MPI_HYDRA_UUID"])? {
        none if none.is_empty() => job_of_proxy().unwrap_or_default(),
        job => job,
    };
    launch.located_by(["MPI_LOCALRANKID", "MPI_LOCALNRANKS"], job).map(Some)
}

pub(super) fn other_pmi() -> Result<Option<Launch>> {
    Launch::numbered_by(NAMES)
}

/// MPICH names its job in no variable. But on every host the ranks descend from a proxy, whose arguments say
/// where the job's `mpiexec` listens.
fn job_of_proxy() -> Option<String> {
    let parent = |process: &u32| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let mut ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent);
    ancestors.find_map(|process| {
        let line = fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let value = |option| line.split('\0').skip_while(|word| *word != option).nth(1);
        Some(format!("mpiexec {}.{}", value("--control-port")?, value("--pgid")?))
    })
}
