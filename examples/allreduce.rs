//! Averages a vector over all ranks: `fishplate run -n 4 -- target/release/examples/allreduce`.

use fishplate::{Group, Op};

fn main() -> fishplate::Result<()> {
    let group = Group::join()?;

    // Any slice will do. Ranks of one host reduce an `alloc` buffer in place, with no copy.
    let mut gradient = group.alloc::<f32>(1 << 20)?;
    gradient.fill(group.rank() as f32);
    group.allreduce(&mut gradient, Op::Avg)?;

    println!("rank {} of {}: the average is {}", group.rank(), group.size(), gradient[0]);
    Ok(())
}
