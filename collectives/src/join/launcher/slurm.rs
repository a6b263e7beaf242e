//! Slurm's `srun`.

use fishplate_transport::Result;

use super::{Launch, Whereabouts, job_from, read, text};

/// From here on, a step's id stands for a batch script, an interactive shell or the like.
const SPECIAL_STEPS: u32 = 0xffff_fff0;

pub(super) fn srun() -> Result<Option<Launch>> {
    // A batch script is task 0 of SLURM_NTASKS as well, and the others never come.
    if read::<u32>("SLURM_STEP_ID").ok().flatten().is_none_or(|step| step >= SPECIAL_STEPS) {
        return Ok(None);
    }
    let Some(launch) = Launch::numbered_by(["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"])? else {
        return Ok(None);
    };
    let is_arbitrary = text("SLURM_DISTRIBUTION")?.is_some_and(|it| it.starts_with("arbitrary"));
    let whereabouts = match (read::<u32>("SLURM_STEP_NUM_NODES")?, text("SLURM_STEP_NODELIST")?) {
        (Some(1), _) => Whereabouts::Here,
        (_, Some(nodes)) if !is_arbitrary => Whereabouts::Named(first_of(&nodes)),
        _ => Whereabouts::Untold { is_here: read("SLURM_LOCALID")? == Some(launch.rank) },
    };
    let job = job_from("srun", &["SLURM_JOB_ID", "SLURM_STEP_ID"])?;
    Ok(Some(Launch { job, whereabouts, ..launch }))
}

pub(super) fn is_batch_script() -> bool {
    matches!(text("SLURM_JOB_ID"), Ok(Some(_)))
}

/// The first name in a list such as `rack[1-2]n[08,10-12],login`.
fn first_of(nodes: &str) -> String {
    let (mut name, mut rest) = (String::new(), nodes);
    while let Some((before, after)) = rest.split_once('[').filter(|(it, _)| !it.contains(',')) {
        let (numbers, after) = after.split_once(']').unwrap_or((after, ""));
        name.extend([before].into_iter().chain(numbers.split([',', '-']).next()));
        rest = after;
    }
    name + rest.split(',').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_node_is_spelt_out() {
        let lists = ["gpu-a", "b,n[1-2]", "n[007-9,3],m[1-2]", "rack[1-2]n[08,10-12]-ib,login"];
        assert_eq!(lists.map(super::first_of), ["gpu-a", "b", "n007", "rack1n08-ib"]);
    }
}
