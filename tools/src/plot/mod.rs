//! `fishplate plot`: draws reports as an SVG of latency and bandwidth against size.

mod axis;
mod series;
mod svg;

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::report::{exit_status, print};

pub const EXAMPLES: &str = "\
Examples:
  fishplate send-lat --local -a --json >latency.json
  fishplate send-bw --local -a --json >bandwidth.json
  fishplate plot latency.json bandwidth.json -o link.svg
  fishplate plot old.json new.json --label before --label after --title 'New firmware' -o both.svg
  fishplate allreduce --local 4 -b 8 -e 64M -f 2 --json | fishplate plot - -o allreduce.svg";

#[derive(Args)]
pub struct Options {
    /// What a benchmark has printed with --json, or nccl-tests has written with -J; - is standard
    /// input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The SVG file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The picture's heading
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    /// What to call the files in the legend, in their order; one for each [default: its name, command and rail]
    #[arg(long = "label", value_name = "TEXT")]
    labels: Vec<String>,

    /// Draw collectives in place, not out of place
    #[arg(long)]
    in_place: bool,
}

pub fn run(options: &Options) -> ExitCode {
    exit_status(plot(options))
}

fn plot(options: &Options) -> Result<()> {
    let Options { files, output, title, labels, in_place } = options;
    ensure!(
        [0, files.len()].contains(&labels.len()),
        "give one label for each file, in their order, or none"
    );
    let output = output.as_deref().filter(|path| !is_standard(path));
    ensure!(
        output.is_some() || !io::stdout().is_terminal(),
        "an SVG is no use on a terminal; name a file with -o, such as -o plot.svg"
    );
    let mut all = Vec::new();
    for (index, path) in files.iter().enumerate() {
        ensure!(
            !output.is_some_and(|it| is_same_file(it, path)),
            "-o would overwrite the report {path:?}"
        );
        let name = path.file_stem().filter(|_| !is_standard(path)).map(|it| it.to_string_lossy());
        let label = labels.get(index).map(String::as_str);
        let read =
            read(path).and_then(|text| series::read(&text, name.as_deref(), label, *in_place));
        all.extend(read.with_context(|| format!("cannot plot {path:?}"))?);
    }
    let picture = svg::draw(title.as_deref(), &all);
    match output {
        Some(path) => fs::write(path, picture).with_context(|| format!("cannot write {path:?}")),
        None => print(&picture),
    }
}

fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

fn read(path: &Path) -> Result<String> {
    Ok(if is_standard(path) { io::read_to_string(io::stdin()) } else { fs::read_to_string(path) }?)
}
