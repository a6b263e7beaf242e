//! A rank's number among the ranks of its host.

use crate::Result;
use crate::settings::variable;

/// Those of torchrun, Open MPI, MPICH and Slurm. Launchers nest, and the usual inner ones come first.
const FOREIGN_VARIABLES: [&str; 4] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

pub(crate) fn local_rank_from_env() -> Result<Option<u32>> {
    // What others put in their variables is no error of ours: scripts set LOCAL_RANK to -1 for "none".
    let foreign = || FOREIGN_VARIABLES.iter().find_map(|name| variable(name, str::parse).ok()?);
    Ok(variable("FISHPLATE_LOCAL_RANK", str::parse)?.or_else(foreign))
}

/// Takes `cores`, in rising order, for one of a row of equal shares. Only their first run counts, since a
/// second is as a rule the same cores' other threads.
pub(super) fn from_binding(cores: &[usize]) -> usize {
    let first_run = cores.chunk_by(|core, next| core + 1 == *next).next();
    first_run.map_or(0, |run| run[0] / run.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_binding_gives_its_place_in_the_row() {
        let bindings: [&[usize]; 5] = [&[], &[0, 1, 2, 3], &[5], &[6, 7], &[8, 9, 40, 41]];
        assert_eq!(bindings.map(super::from_binding), [0, 0, 5, 3, 4]);
    }
}
