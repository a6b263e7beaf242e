//! The six commands that stand in for perftest: beside Debian's build of it, and on links that are at fault.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use crate::common::sleep_until;
use crate::devices::only_in_the_virtual_machine;

/// What a script takes from the output of either program.
#[derive(Debug)]
struct Table {
    title: String,
    facts: BTreeMap<String, String>,
    columns: Vec<String>,
    rows: Vec<Vec<f64>>,
}

impl Table {
    fn parse(output: &str) -> Self {
        let line = |word| output.lines().find(|line| line.contains(word)).expect(output);
        let cells = output.lines().flat_map(|line| line.split("\t\t"));
        let facts = cells.filter_map(|cell| cell.split_once(" : "));
        let numbers = |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect();
        let rows = output.lines().filter_map(numbers).filter(|row: &Vec<f64>| !row.is_empty());
        // Debian's version still calls 2^20 bytes an MB.
        let columns = line("#bytes").replace("[MB/sec]", "[MiB/sec]");
        assert!(output.lines().next_back().unwrap().starts_with("-----"), "{output}");
        Self {
            title: line(" Test").trim().to_owned(),
            facts: facts.map(|(label, value)| (label.trim().into(), value.trim().into())).collect(),
            columns: columns.split_whitespace().map(Into::into).collect(),
            rows: rows.collect(),
        }
    }

    /// The bandwidth, in the unit that its column names, is the size times the message rate.
    fn assert_unit(&self) {
        let unit = match self.columns.iter().find(|column| column.starts_with("average[")) {
            Some(column) if column.contains("MiB") => 1048576.0,
            Some(_) => 1e9 / 8.0,
            None => return,
        };
        for row in &self.rows {
            let rounding = 0.0051 + 0.51 * row[0] / unit;
            assert!((row[3] - row[0] * row[4] * 1e6 / unit).abs() < rounding, "{self:?}");
        }
    }
}

/// A program that runs, and is killed if its test fails first.
pub struct Running(Child);

impl Running {
    pub fn start(line: &str) -> Self {
        let program =
            std::env::current_exe().unwrap().parent().unwrap().with_file_name("fishplate");
        let mut words = line
            .split_whitespace()
            .map(|word| if word == "fishplate" { program.as_os_str() } else { word.as_ref() });
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().env("PATH", "/usr/bin:/bin");
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect(line))
    }

    /// Ours prints nothing until its link has been tried.
    pub fn await_output(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    /// Whether it has succeeded, and what it has printed to each of its outputs.
    fn finish(mut self) -> (bool, String, String) {
        let read = |pipe: &mut dyn Read| std::io::read_to_string(pipe).unwrap();
        let (stdout, stderr) =
            (read(self.0.stdout.as_mut().unwrap()), read(self.0.stderr.as_mut().unwrap()));
        (self.0.wait().unwrap().success(), stdout, stderr)
    }

    #[track_caller]
    pub fn succeed(self) -> String {
        let (has_succeeded, stdout, stderr) = self.finish();
        assert!(has_succeeded, "{stdout}{stderr}");
        stdout
    }

    #[track_caller]
    pub fn fail(self, words: &[&str]) {
        let (has_succeeded, stdout, stderr) = self.finish();
        assert!(
            !has_succeeded && words.iter().all(|word| stderr.contains(word)),
            "{stdout}{stderr}"
        );
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A server and its client. Nothing else takes ports in the guest.
fn start_pair(server: &str, client: &str) -> [Running; 2] {
    static PORT: AtomicU16 = AtomicU16::new(18515);
    let port = PORT.fetch_add(1, Relaxed);
    let mut server = Running::start(&format!("{server} -p {port}"));
    let listens =
        |table| std::fs::read_to_string(table).unwrap().contains(&format!(":{port:04X} "));
    sleep_until(|| {
        // Reading those tables would take much of an emulated processor.
        std::thread::sleep(std::time::Duration::from_millis(50));
        listens("/proc/net/tcp")
            || listens("/proc/net/tcp6")
            || server.0.try_wait().unwrap().is_some()
    });
    [server, Running::start(&format!("{client} -p {port} 192.0.2.1"))]
}

fn compare(lines: &[&str]) {
    for line in lines {
        let line = format!("{line} -d rxe0 -x 1 -F");
        let [theirs, ours] = [line.clone(), format!("fishplate {line}")].map(|line| {
            let [server, client] = start_pair(&line, &line);
            [client.succeed(), server.succeed()]
        });
        // Some of perftest's servers print no table.
        let [theirs, ours, at_server] = [&theirs[0], &ours[0], &ours[1]].map(|it| Table::parse(it));
        let both = format!("{line}: {theirs:?} {ours:?}");
        assert_eq!((&theirs.title, &theirs.columns), (&ours.title, &ours.columns), "{both}");
        for fact in ["Device", "Number of qps", "Connection type", "Mtu", "Link type", "GID index"]
        {
            assert_eq!(theirs.facts[fact], ours.facts[fact], "{both}");
        }
        // How far a duration goes is a matter of speed.
        let shape = |table: &Table| {
            table.assert_unit();
            let count = |row: &[f64]| if line.contains("-D") { 0.0 } else { row[1] };
            Vec::from_iter(table.rows.iter().map(|row| (row[0], count(row), row.len())))
        };
        assert!(!ours.rows.is_empty() && shape(&ours) == shape(&at_server), "{both} {at_server:?}");
        assert_eq!(shape(&theirs), shape(&ours), "{both}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_parser_reads_perftest_and_us() {
    only_in_the_virtual_machine!();
    compare(&[
        "ib_write_lat -n 20 -s 1K -m 512",
        "ib_send_bw -n 20 -s 16K -t 8 -r 16 -S 3 --tclass=106 -b --report_gbits",
    ]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn soak_one_parser_reads_the_other_commands_sweeps_and_durations() {
    only_in_the_virtual_machine!();
    compare(&[
        "ib_send_lat -n 20",
        "ib_read_lat -n 20",
        "ib_read_bw -n 20 -s 16K -q 2 -i 1",
        "ib_write_bw -a -n 5",
        "ib_send_lat -D 2",
        "ib_write_bw -D 4 --cpu_util",
    ]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn with_one_device_a_wrong_gid_or_staging_is_a_failure() {
    only_in_the_virtual_machine!();
    let limited = "prlimit --memlock=262144 setpriv --bounding-set=-ipc_lock fishplate";
    let staged =
        start_pair(&format!("{limited} write-bw"), "fishplate write-bw -d rxe0 -s 512K -n 1");
    staged.into_iter().for_each(|end| end.fail(&["staged", "ulimit -l"]));
    for end in start_pair("fishplate send-lat -d rxe0 -x 0", "fishplate send-lat -d rxe0") {
        end.fail(&["one GID is IPv4 and the other IPv6", "`-d rxe0 -x 1` on the server"]);
    }
}

/// No packet passes between rxe0 and rxe1. Devices retry for seconds, so the cases run side by side.
#[test]
#[ignore = "needs an RDMA device"]
fn soak_devices_on_different_networks_are_named_even_if_tcp_steps_in() {
    only_in_the_virtual_machine!();
    let alone = start_pair("fishplate send-bw -d rxe1", "fishplate send-bw -d rxe0");
    let with_tcp = start_pair(
        "fishplate send-lat --rails verbs:rxe1,tcp",
        "fishplate send-lat --rails verbs:rxe0,tcp -n 5",
    );
    let [server, client] = alone;
    let blame = ["TCP connects and RDMA does not", "GID 1 (RoCE v2, 198.51.100.1)", "Try `-d rxe"];
    client.fail(&blame);
    server.fail(&[&blame[..], &["server's port counters rose: rxe1"]].concat());
    for output in with_tcp.map(Running::succeed) {
        assert!(
            output.contains("these figures are of TCP") && output.contains(blame[1]),
            "{output}"
        );
    }
}
