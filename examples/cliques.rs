//! Two devices in each process, as a compiler's runtime would use them:
//! `fishplate run -n 2 -- target/release/examples/cliques`.

use fishplate::{CliqueCache, Group, Op, Result, Settings, UniqueId};

const ORDINALS: [u32; 2] = [0, 1];

/// A runtime would use its key-value store. Here the job's group passes the id round.
pub fn share_an_id(job: &Group) -> Result<UniqueId> {
    let mut id = if job.rank() == 0 { UniqueId::new()?.to_bytes() } else { [0; UniqueId::BYTES] };
    job.broadcast(&mut id, 0)?;
    UniqueId::from_bytes(&id)
}

/// Each device's thread asks for the clique. One of them makes it, and the other shares it.
pub fn main() -> Result<()> {
    let job = Group::join()?;
    let devices = ORDINALS.map(|ordinal| (ordinal, u64::from(2 * job.rank() + ordinal)));
    let cache = CliqueCache::new(Settings::from_env()?, devices)?;
    let all: Vec<u64> = (0..u64::from(2 * job.size())).collect();

    let run_device = |ordinal| {
        let clique = cache.acquire(&all, |_| share_an_id(&job))?;
        let group = clique.group(ordinal).expect("the list has every device");
        let mut sum = [group.rank()];
        group.allreduce(&mut sum, Op::Sum)?;
        println!("device {} of {:?}: the ranks add up to {}", group.rank(), clique.ids(), sum[0]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = ORDINALS.map(|ordinal| scope.spawn(move || run_device(ordinal)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a device panicked"))
    })
}
