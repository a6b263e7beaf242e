//! Two inference servers with no group move the blocks of a key-value cache. Start
//! `cache_blocks prefill 127.0.0.1:7000`, then `cache_blocks decode 127.0.0.1:7000`.
//!
//! The prefill server fills blocks of its pool for a prompt, and says where they lie. The decode server reads them
//! in one batch, while the prefill server goes on to the next prompt. A notice then frees them.

use std::collections::HashMap;

use fishplate::{BatchEntry, Domain, Error, ListenComm, Notice, RegionKey, Result};

const BLOCK_BYTES: usize = 16 << 10;
const POOL_BLOCKS: usize = 256;
const PROMPTS: u64 = 20;

const KEY_TAG: u64 = 0;
const OFFSETS_TAG: u64 = 1;
const DONE_TAG: u64 = 2;

/// Stands for what a model would compute.
fn contents(prompt: u64, block: usize) -> Vec<u8> {
    (0..BLOCK_BYTES).map(|index| (prompt as usize * 31 + block * 7 + index / 3) as u8).collect()
}

/// Serves one decode server. Returns once that has freed every block.
pub fn prefill(domain: &Domain, listener: &ListenComm) -> Result<()> {
    let pool = domain.exposed_pool(POOL_BLOCKS, BLOCK_BYTES)?;
    let notices = listener.accept()?;
    let decoder = notices.replies();
    decoder.send(&pool.key().to_bytes(), KEY_TAG)?;

    let mut on_loan = HashMap::new();
    let await_notice = || {
        let mut prompt = [0u64];
        notices.recv(&mut prompt, DONE_TAG).map(|_| prompt[0])
    };
    for prompt in 0..PROMPTS {
        let needed = 1 + prompt as usize * 37 % 100;
        while pool.available() < needed {
            on_loan.remove(&await_notice()?);
        }
        let mut blocks = Vec::from_iter(std::iter::from_fn(|| pool.lend()).take(needed));
        for (index, block) in blocks.iter_mut().enumerate() {
            block.copy_in(0, &contents(prompt, index))?;
        }
        decoder.send(&Vec::from_iter(blocks.iter().map(|block| block.offset())), OFFSETS_TAG)?;
        on_loan.insert(prompt, blocks);
    }
    while !on_loan.is_empty() {
        on_loan.remove(&await_notice()?);
    }
    Ok(())
}

/// Fetches the blocks of every prompt. Returns how many there were.
pub fn decode(domain: &Domain, address: &str) -> Result<usize> {
    let pool = domain.pool(POOL_BLOCKS, BLOCK_BYTES)?;
    let prefiller = domain.connect_to(address)?.wait()?.replies();
    let mut key = [0u8; RegionKey::BYTES];
    prefiller.recv(&mut key, KEY_TAG)?;
    let cache = prefiller.remote(&RegionKey::from_bytes(&key)?);

    let (mut offsets, mut total) = ([0usize; POOL_BLOCKS], 0);
    for prompt in 0..PROMPTS {
        let count = prefiller.recv(&mut offsets, OFFSETS_TAG)?.bytes / size_of::<usize>();
        let blocks = Vec::from_iter(std::iter::from_fn(|| pool.lend()).take(count));
        // Local offsets count through the list of blocks, wherever those lie in the pool.
        let entries = Vec::from_iter((0..count).map(|index| BatchEntry {
            local_offset: index * BLOCK_BYTES,
            remote_offset: offsets[index],
            len: BLOCK_BYTES,
        }));
        let notice = Notice { tag: DONE_TAG, value: prompt };
        let (result, blocks) = cache.start_read_batch(blocks, &entries, Some(notice)).wait();
        result?;
        for (index, block) in blocks.iter().enumerate() {
            assert!(
                block[..] == contents(prompt, index),
                "block {index} of prompt {prompt} is wrong"
            );
        }
        total += count;
    }
    Ok(total)
}

fn main() -> Result<()> {
    let domain = Domain::from_env()?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, address] if role == "prefill" => prefill(&domain, &domain.listen_at(address)?),
        [role, address] if role == "decode" => decode(&domain, address)
            .map(|blocks| println!("read {blocks} blocks for {PROMPTS} prompts")),
        _ => Err(Error::invalid(
            "usage: cache_blocks prefill HOST:PORT, or cache_blocks decode HOST:PORT",
        )),
    }
}
