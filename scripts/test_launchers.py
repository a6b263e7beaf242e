#!/usr/bin/env python3
"""Runs `fishplate allreduce` under the real torchrun, mpirun, mpiexec and srun, with no setting.

Two hosts are made of namespaces, which no packet leaves and with which every daemon ends. Each case
starts two jobs at once. Their messages differ in length, so ranks that mixed would fail.
"""

import json
import os
import shlex
import subprocess
import sys
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FISHPLATE = ROOT / "target/debug/fishplate"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PEERS = Path(os.environ.get("PEERS_HOME", CACHE / "mpi-peers"))
INSIDE = "FISHPLATE_TEST_INSIDE"
SECONDS_MAX = 240
ONE_HOST, TWO_HOSTS = ["node0"] * 4, ["node0", "node0", "node1", "node1"]

SET_UP = r"""
mount -t tmpfs tmpfs /run
mkdir /run/home /run/tmp
printf '%s\n' '127.0.0.1 localhost' '198.51.100.10 node0' '198.51.100.11 node1' >/run/hosts
echo 'hosts: files' >/run/nsswitch.conf
for file in hosts nsswitch.conf; do mount --bind /run/$file /etc/$file; done
ip netns add node0; ip netns add node1
ip link add eth0 netns node0 type veth peer eth0 netns node1
for host in 0 1; do
    printf '%s\n' "address add 198.51.100.1$host/24 dev eth0" 'link set eth0 up' 'link set lo up' |
        ip -netns node$host -batch -
done
cat >/run/ssh <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec nsenter --net=/run/netns/$host unshare --uts --ipc sh -c "hostname $host; $*"
END
cat >/run/rank <<'END'
#!/bin/sh
# Half of each job comes late, and the early halves would make up a whole.
rank=${RANK:-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}}
[ $((rank % 2)) = "$2" ] || sleep 2
exec "$1" allreduce --json -b $((8 << $2)) -e $((8 << $2)) >>/run/report$2
END
chmod +x /run/ssh /run/rank
"""

SLURM_CONFIGURATION = """
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
NodeName=node[0-1] CPUs=8
PartitionName=all Nodes=ALL Default=YES
"""


def rank(job: int) -> str:
    return f"/run/rank {shlex.quote(str(FISHPLATE))} {job}"


def start(host: str, line: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        ["/run/ssh", host, line],
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


class Launchers(unittest.TestCase):
    def check(self, lines: dict[str, str], hosts: list[str], *, starts_both: bool = False) -> None:
        """Runs each line on its host, once for each JOB. RANK stands for that job's program."""
        reports = [Path(f"/run/report{job}") for job in (0, 1)]
        for report in reports:
            report.write_text("")
        processes = [
            start(host, line.replace("RANK", rank(job)).replace("JOB", str(job)))
            for job in ([0] if starts_both else [0, 1])
            for host, line in lines.items()
        ]
        for process in processes:
            output, _ = process.communicate(timeout=SECONDS_MAX)
            self.assertEqual(process.returncode, 0, f"{process.args!r}\n{output}")
        for report in reports:
            result = json.loads(report.read_text())
            self.assertIsNone(result["error"])
            self.assertEqual([member["host"] for member in result["setup"]["ranks"]], hosts)

    def test_torchrun(self) -> None:
        torchrun = f"{PEERS}/torch/bin/torchrun --no-python"
        self.check({"node0": f"{torchrun} --standalone --nproc-per-node 4 RANK"}, ONE_HOST)
        both = f"{torchrun} --nnodes 2 --nproc-per-node 2"
        static = f"{both} --master-addr node0 --master-port 2950JOB --node-rank"
        self.check({f"node{host}": f"{static} {host} RANK" for host in (0, 1)}, TWO_HOSTS)
        elastic = f"{both} --rdzv-backend c10d --rdzv-endpoint node0:2940JOB --rdzv-id JOB RANK"
        self.check({"node0": elastic, "node1": elastic}, TWO_HOSTS)

    def test_open_mpi(self) -> None:
        mpirun = (
            f"{PEERS}/openmpi/bin/mpirun --allow-run-as-root --bind-to none "
            f"--prefix {PEERS}/openmpi --mca plm_rsh_agent /run/ssh -n 4"
        )
        self.check({"node0": f"{mpirun} --host node0:4 RANK"}, ONE_HOST)
        self.check({"node0": f"{mpirun} --host node0:2,node1:2 RANK"}, TWO_HOSTS)
        given = "-x FISHPLATE_ROOT=node0:700JOB -x FISHPLATE_SECRET=word -x HOME=/nowhere"
        self.check({"node0": f"{mpirun} --host node0:2,node1:2 {given} RANK"}, TWO_HOSTS)

    def test_mpich(self) -> None:
        mpiexec = f"{PEERS}/mpich/bin/mpiexec -launcher ssh -launcher-exec /run/ssh -n 4"
        self.check({"node0": f"{mpiexec} RANK"}, ONE_HOST)
        self.check({"node0": f"{mpiexec} -hosts node0:2,node1:2 RANK"}, TWO_HOSTS)

    def test_intel_mpi(self) -> None:
        tools = PEERS / "intel/bin"
        mpiexec = f"PATH={tools}:$PATH mpiexec.hydra -bootstrap ssh -bootstrap-exec /run/ssh -n 4"
        self.check({"node0": f"{mpiexec} RANK"}, ONE_HOST)
        self.check({"node0": f"{mpiexec} -hosts node0,node1 -ppn 2 RANK"}, TWO_HOSTS)

    @unittest.skipIf(os.environ.get(INSIDE) != "0", "Slurm's daemons need root")
    def test_slurm(self) -> None:
        Path("/run/slurm.conf").write_text(SLURM_CONFIGURATION)
        os.environ["SLURM_CONF"] = "/run/slurm.conf"
        for host, daemon in [("node0", "slurmctld"), ("node0", "slurmd"), ("node1", "slurmd")]:
            subprocess.run(["/run/ssh", host, daemon], check=True)
        deadline = time.monotonic() + SECONDS_MAX
        while start("node0", "sinfo -h -t idle -o %D").communicate()[0].strip() != "2":
            self.assertLess(time.monotonic(), deadline, "Slurm's nodes do not come up")
            time.sleep(0.5)
        self.check({"node0": "srun -w node0 -N 1 -n 4 RANK"}, ONE_HOST)
        self.check({"node0": "srun -N 2 --ntasks-per-node 2 --mpi=pmi2 RANK"}, TWO_HOSTS)
        step = "srun --overlap"
        steps = f"{step} {rank(0)} & {step} {rank(1)} && wait $!"
        salloc = "salloc -N 2 --ntasks-per-node 2"
        self.check({"node0": f"{salloc} sh -c {shlex.quote(steps)}"}, TWO_HOSTS, starts_both=True)
        inner = f"{PEERS}/mpich/bin/mpiexec -launcher slurm -n 4 -ppn 2 RANK"
        self.check({"node0": f"{salloc} {inner}"}, TWO_HOSTS)
        without_srun = f"sbatch --wait -n 4 -o /run/batch --wrap '{FISHPLATE} allreduce'"
        start("node0", without_srun).communicate(timeout=SECONDS_MAX)
        self.assertIn("start the program with srun", Path("/run/batch").read_text())


def main() -> None:
    if INSIDE in os.environ:
        subprocess.run(["sh", "-ec", SET_UP], check=True)
        unittest.main(verbosity=2)
    launchers = ["openmpi", "mpich", "intel", "torch"]
    subprocess.run([ROOT / "benches/peers", "install", *launchers], check=True)
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    namespaces = ["--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
    environment = {
        INSIDE: str(os.geteuid()),
        "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
        "PEERS_HOME": str(PEERS),
        "HOME": "/run/home",
        "TMPDIR": "/run/tmp",
    }
    # A shell reaps the daemons' orphans.
    reaper = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, __file__, *sys.argv[1:]]
    os.execvpe("unshare", ["unshare", *user, *namespaces, *reaper], environment)


if __name__ == "__main__":
    main()
