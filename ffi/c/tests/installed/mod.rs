//! Installs the build at hand, builds C and C++ programs outside the checkout against that, and runs them under
//! AddressSanitizer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::artifacts::output_of;
use crate::{BUILT, cuda, in_package};

const FLAGS: &str = "-fsanitize=address -Wall -Wextra -pedantic -Wshadow -Wconversion -Werror \
                     $FISHPLATE_TEST_CFLAGS";
/// Older runtimes of the sanitizer crash now and then in programs that may be loaded anywhere.
const LINKING: &str = "-no-pie";

/// A folder with an installation in `prefix`, and copies of the sources.
struct Outside(PathBuf);

impl Outside {
    fn new() -> Self {
        let outside = Self(std::env::temp_dir().join(format!("fishplate-{}", std::process::id())));
        fs::create_dir(&outside.0).unwrap();
        let (sources, examples) = (in_package("tests/installed/."), in_package("examples"));
        output_of(Command::new("cp").arg("-r").args([&sources, &examples, &outside.0]));
        // As from a shell that leaves the tilde alone.
        output_of(
            Command::new("make")
                .current_dir(in_package("../.."))
                .env("HOME", &outside.0)
                .arg("install")
                .args([
                    format!("FROM={}", BUILT.library_folder.display()),
                    "PREFIX=~/prefix".to_owned(),
                    "DESTDIR=".to_owned(),
                ]),
        );
        outside
    }

    /// Cargo's search path for libraries is dropped, since it leads to the checkout.
    fn shell(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(&self.0).env_remove("LD_LIBRARY_PATH");
        shell.env("PKG_CONFIG_PATH", self.0.join("prefix/lib/pkgconfig"));
        output_of(shell.env("FISHPLATE_RAILS", "shm,tcp:lo").env("FISHPLATE_TIMEOUT", "60"))
    }

    fn run(&self, ranks: u32, program: &str) -> String {
        self.shell(&format!("prefix/bin/fishplate run -n {ranks} -- {program}"))
    }

    fn is_static(&self, program: &str) -> bool {
        !self.shell(&format!("readelf -d {program}")).contains("[libfishplate.so.0]")
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn use_pkg_config(outside: &Outside) {
    let compile = format!("cc -std=c99 {FLAGS} {LINKING} examples/allreduce.c");
    outside.shell(&format!(
        "{compile} $(pkg-config --cflags --libs fishplate) -Wl,-rpath,$PWD/prefix/lib -o shared
         {compile} -l:libfishplate.a -Wl,--as-needed $(pkg-config --static --cflags --libs fishplate) -o static"
    ));
    for program in ["./shared", "./static"] {
        assert_eq!(outside.is_static(program), program == "./static");
        assert_eq!(outside.run(3, program).matches("of 3: the sum is 3\n").count(), 3);
    }
    let symbols = outside.shell("nm -g --defined-only -j prefix/lib/libfishplate.a");
    let foreign = Vec::from_iter(symbols.lines().filter(|name| !name.starts_with("fishplate_")));
    assert_eq!(foreign, [""; 0]);
}

fn use_cmake(outside: &Outside) {
    outside.shell(&format!(
        "CXXFLAGS=\"{FLAGS}\" LDFLAGS={LINKING} cmake -B build -DCMAKE_PREFIX_PATH=$PWD/prefix \
             -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON -DCMAKE_CXX_EXTENSIONS=OFF \
             -DCMAKE_CXX_STANDARD=${{FISHPLATE_TEST_CXX_STANDARD:-17}}
         cmake --build build -j 2"
    ));
    assert!(outside.is_static("build/api") && !outside.is_static("build/examples/event_loop"));
    let driver = (cfg!(feature = "cuda") && !cuda::is_real()).then(cuda::folder).map(Path::display);
    let gpu = driver.map(|folder| format!("FISHPLATE_TEST_HAS_CUDA=1 LD_LIBRARY_PATH='{folder}'"));
    // The stand-in driver keeps what has been destroyed, to catch later uses.
    fs::write(outside.0.join("leaks"), "leak:libcuda.so").unwrap();
    outside.run(
        3,
        &format!("env LSAN_OPTIONS=suppressions=leaks {} build/api", gpu.unwrap_or_default()),
    );
    let recovered = outside.shell("prefix/bin/fishplate run -n 3 --restarts 2 -- build/api");
    assert_eq!(recovered.matches("trained").count(), 3, "{recovered}");
    assert_eq!(outside.run(2, "build/examples/event_loop"), "the weight is 1.500\n".repeat(4));
}

fn misuse(outside: &Outside) {
    let complaints = outside.shell(
        "! ${CXX:-c++} -std=c++17 -fsyntax-only $(pkg-config --cflags fishplate) misuse.cpp 2>&1",
    );
    let errors = Vec::from_iter(complaints.lines().filter(|line| line.contains("error: static")));
    for (_, expected) in include_str!("misuse.cpp").lines().filter_map(|it| it.split_once(" // ")) {
        assert!(errors.iter().any(|line| line.contains(expected)), "{expected}: {complaints}");
    }
}

#[test]
fn c_and_cpp_programs_build_against_an_installation_and_run_under_address_sanitizer() {
    let outside = Outside::new();
    use_pkg_config(&outside);
    use_cmake(&outside);
    misuse(&outside);
}
