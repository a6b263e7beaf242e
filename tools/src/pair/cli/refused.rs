//! The flags of perftest that we cannot honour, and what to do instead. The parser names the rarer ones itself.

use clap::{Arg, ArgAction, ArgMatches};

enum Takes {
    Nothing,
    Value,
    /// Any value but this one, which says what we do anyway, is refused.
    Only(&'static str),
}

const BY_TCP: &str = "queue pairs are connected over TCP, and not through rdma_cm. Leave it out: \
                      -d and -x choose the device and its address, and --tclass stands for -T";
const ONE_PORT: &str =
    "a link has one port at each end. To stripe over several, use --rails with a list";
const NO_MULTICAST: &str = "there is no multicast";
const WAITING: &str = "a wait polls first and then sleeps, whatever is asked. Leave it out";
const RETRYING: &str = "a packet is tried 7 times, half a second apart. Leave it out";

const REFUSED: &[(Option<char>, &str, Takes, &str)] = &[
    (Some('R'), "rdma_cm", Takes::Nothing, BY_TCP),
    (Some('z'), "comm_rdma_cm", Takes::Nothing, BY_TCP),
    (Some('T'), "tos", Takes::Value, BY_TCP),
    (Some('c'), "connection", Takes::Only("RC"), "the only transport is RC"),
    (
        Some('l'),
        "post_list",
        Takes::Only("1"),
        "a burst is posted as one list by itself. Leave it out",
    ),
    (
        Some('Q'),
        "cq-mod",
        Takes::Value,
        "the library chooses which requests are signalled. Leave it out",
    ),
    (
        Some('I'),
        "inline_size",
        Takes::Value,
        "about 200 bytes go inline, if the device takes them. Leave it out",
    ),
    (Some('e'), "events", Takes::Nothing, WAITING),
    (Some('X'), "vector", Takes::Value, WAITING),
    (Some('u'), "qp-timeout", Takes::Value, RETRYING),
    (None, "retry_count", Takes::Value, RETRYING),
    (Some('O'), "dualport", Takes::Nothing, ONE_PORT),
    (Some('g'), "mcg", Takes::Nothing, NO_MULTICAST),
    (Some('M'), "MGID", Takes::Value, NO_MULTICAST),
    (Some('C'), "report-cycles", Takes::Nothing, "times are in microseconds"),
    (
        Some('W'),
        "report-counters",
        Takes::Value,
        "the verdict shows every error counter that has changed",
    ),
    (None, "pkey_index", Takes::Only("0"), "only the first partition key is used"),
    (None, "rate_limit", Takes::Value, "there is no rate limiter"),
    (None, "use_cuda_bus_id", Takes::Value, "give the GPU's number to --use_cuda"),
    (None, "use_rocm", Takes::Value, "the only GPUs are NVIDIA's, with --use_cuda"),
    (
        None,
        "use_hugepages",
        Takes::Nothing,
        "buffers have ordinary pages, or transparent huge ones",
    ),
    (
        None,
        "bind_source_ip",
        Takes::Value,
        "a server takes --listen, and a client follows its routes",
    ),
];

pub fn arguments() -> impl Iterator<Item = Arg> {
    REFUSED.iter().map(|(short, long, takes, _)| {
        let flag = Arg::new(long).short(*short).long(long).hide(true).action(ArgAction::Set);
        match takes {
            Takes::Nothing => flag.num_args(0).default_missing_value(""),
            _ => flag,
        }
    })
}

pub fn check(matches: &ArgMatches) -> Result<(), String> {
    for (short, long, takes, why) in REFUSED {
        let value = match (matches.get_one::<String>(long), takes) {
            (None, _) => continue,
            (Some(value), Takes::Only(ours)) if value.eq_ignore_ascii_case(ours) => continue,
            (Some(value), Takes::Only(_)) => format!(" {value}"),
            _ => String::new(),
        };
        let flag =
            short.map_or(format!("--{long}{value}"), |it| format!("-{it}{value} (--{long})"));
        return Err(format!("{flag} cannot be honoured: {why}"));
    }
    Ok(())
}
