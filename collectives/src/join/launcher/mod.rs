//! What the launcher that started this process says of it.
//!
//! Only variables and `/proc` are read. PMI and PMIx stay untouched, so the program may use MPI as well.

mod hydra;
mod slurm;

use std::fmt::Display;
use std::str::FromStr;

use fishplate_transport::raw::variable;
use fishplate_transport::{Error, Result};

use super::root::Root;

#[derive(Clone)]
pub(super) struct Launch {
    /// The variables that hold the two numbers.
    pub names: [&'static str; 2],
    pub rank: u32,
    pub size: u32,
    /// Tells this job from the launcher's others. Empty if the launcher gives nothing that does.
    pub job: String,
    pub whereabouts: Whereabouts,
}

/// What is known of rank 0's host.
#[derive(Clone)]
pub(super) enum Whereabouts {
    /// All ranks are on this one.
    Here,
    Named(String),
    /// The launcher does not say. `is_here` holds if it is known to be this one.
    Untold {
        is_here: bool,
    },
    /// There is no launcher to ask.
    Unknown,
}

type Detector = fn() -> Result<Option<Launch>>;

/// Launchers nest, and each passes its variables down. The usual inner ones come first.
const DETECTORS: [Detector; 7] =
    [own, torchrun, open_mpi, hydra::mpiexec, torch_by_hand, slurm::srun, hydra::other_pmi];

impl Launch {
    pub fn detect() -> Result<Self> {
        DETECTORS.iter().find_map(|detect| detect().transpose()).unwrap_or_else(|| {
            let start = match slurm::is_batch_script() {
                true => "in a Slurm allocation, start the program with srun",
                false => {
                    "start the program with `fishplate run -n N --`, torchrun, mpirun, mpiexec or srun"
                }
            };
            Err(Error::invalid(format_args!(
                "FISHPLATE_RANK is not set: {start}, or set FISHPLATE_RANK, FISHPLATE_SIZE and \
                 FISHPLATE_ROOT (host:port of rank 0)"
            )))
        })
    }

    /// `None` unless the first of `names`, the rank's, is set.
    fn numbered_by(names: [&'static str; 2]) -> Result<Option<Self>> {
        let Some(rank) = read(names[0])? else { return Ok(None) };
        let size = read(names[1])?.ok_or_else(|| {
            let [rank, size] = names;
            Error::invalid(format_args!("{rank} is set, and {size} (how many ranks) is not"))
        })?;
        Ok(Some(Self { names, rank, size, job: String::new(), whereabouts: Whereabouts::Unknown }))
    }

    /// For a launcher that only counts the ranks of each host, in these variables.
    fn located_by(self, [local_rank, local_size]: [&str; 2], job: String) -> Result<Self> {
        let whereabouts = match read(local_size)? == Some(self.size) {
            true => Whereabouts::Here,
            // Then all ranks before this one are here too.
            false => Whereabouts::Untold { is_here: read(local_rank)? == Some(self.rank) },
        };
        Ok(Self { job, whereabouts, ..self })
    }

    /// Where the ranks meet. There is more than one.
    pub fn root(&self) -> Result<Root> {
        if let Some(root) = variable("FISHPLATE_ROOT", Root::from_str)? {
            return Ok(root);
        }
        let has_job = !self.job.is_empty() || text("FISHPLATE_JOB")?.is_some();
        let found = match &self.whereabouts {
            _ if !has_job => None,
            Whereabouts::Here => Some(Root::guessed_here()),
            Whereabouts::Named(host) => Some(Root::guessed_on(host)),
            Whereabouts::Untold { is_here } => Root::posted_at_home(*is_here),
            Whereabouts::Unknown => None,
        };
        found.ok_or_else(|| {
            Error::invalid(format_args!(
                "FISHPLATE_ROOT is not set, and whatever set {} does not say where rank 0 is: {}",
                self.names[0],
                Root::ADVICE
            ))
        })
    }
}

fn read<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    variable(name, T::from_str)
}

fn text(name: &str) -> Result<Option<String>> {
    read(name)
}

/// The launcher's name and those of the variables that are set, or nothing if none is.
fn job_from(launcher: &str, names: &[&str]) -> Result<String> {
    let values = names.iter().filter_map(|name| text(name).transpose());
    let values = values.collect::<Result<Vec<_>>>()?;
    Ok(if values.is_empty() { String::new() } else { format!("{launcher} {}", values.join(".")) })
}

fn own() -> Result<Option<Launch>> {
    Launch::numbered_by(["FISHPLATE_RANK", "FISHPLATE_SIZE"])
}

fn torchrun() -> Result<Option<Launch>> {
    text("TORCHELASTIC_RUN_ID")?.map_or(Ok(None), |_| torch())
}

/// As Kubeflow and many scripts do it. `RANK` alone is too common a name to mean that.
fn torch_by_hand() -> Result<Option<Launch>> {
    text("WORLD_SIZE")?.map_or(Ok(None), |_| torch())
}

fn torch() -> Result<Option<Launch>> {
    let Some(launch) = Launch::numbered_by(["RANK", "WORLD_SIZE"])? else { return Ok(None) };
    let whereabouts = match (read::<u32>("LOCAL_WORLD_SIZE")?, text("MASTER_ADDR")?) {
        (Some(local_size), _) if local_size == launch.size => Whereabouts::Here,
        (None, Some(host)) if Root::means_this_host(&host) => Whereabouts::Here,
        (_, Some(host)) => Whereabouts::Named(host),
        (_, None) => Whereabouts::Unknown,
    };
    // The run's id is often "none", but no two runs have their stores at one port of one host. Hosts may spell
    // MASTER_ADDR differently, and count restarts differently.
    let job = job_from("torchrun", &["TORCHELASTIC_RUN_ID", "MASTER_PORT"])?;
    Ok(Some(Launch { job, whereabouts, ..launch }))
}

fn open_mpi() -> Result<Option<Launch>> {
    let names = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"];
    let Some(launch) = Launch::numbered_by(names)? else { return Ok(None) };
    // Before version 5 the namespace is a 16-bit hash, and mpirun's own address tells equal ones apart.
    let job = job_from("mpirun", &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"])?;
    launch.located_by(["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"], job).map(Some)
}
